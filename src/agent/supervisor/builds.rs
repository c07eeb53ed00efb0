//! The builds that are queued, running or kept. Tasks with equal build keys share one build.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::protocol::child::{Build, SignalChance};
use crate::task::{Binary, Digest, Measurement, Payload, TaskId};

/// The limit on the total size of the builds that no task is using.
pub const KEPT_BYTES: u64 = 256 << 20;
/// A failed or tiny build counts as this size, which limits their number.
const LEAST_BYTES: u64 = 32 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Waiter {
    Task(TaskId),
    /// An index into the supervisor's references.
    Reference(usize),
}

pub type Product = Result<Binary, Box<(Measurement, SignalChance)>>;

enum State {
    Queued(Payload),
    Running { payload: Payload, is_retry: bool },
    Retrying(Payload),
    Done { product: Product, bytes: u64 },
}

struct Entry {
    state: State,
    location: PathBuf,
    users: u32,
    waiters: Vec<Waiter>,
    /// Its key in `unused`, while it is there.
    unused_since: Option<u64>,
}

#[derive(Default)]
pub struct Builds {
    directory: PathBuf,
    all: FxHashMap<Digest, Entry>,
    /// May name builds that have since been dropped or started.
    queue: VecDeque<Digest>,
    /// Finished builds that nothing uses, the longest unused first.
    unused: BTreeMap<u64, (Digest, u64)>,
    unused_bytes: u64,
    serial: u64,
    obsolete_files: Vec<PathBuf>,
}

impl Builds {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, ..Self::default() }
    }

    /// Increments the build's reference count. Call `release` to decrement it. Returns the product
    /// if the build is done. Otherwise `complete` will return the waiter.
    pub fn request(&mut self, Build { key, payload }: Build, waiter: Waiter) -> Option<Product> {
        if !self.all.contains_key(&key) {
            self.serial += 1;
            let location = self.directory.join(self.serial.to_string());
            self.insert(key, State::Queued(payload), location);
            match waiter {
                Waiter::Task(_) => self.queue.push_back(key),
                Waiter::Reference(_) => self.queue.push_front(key),
            }
        }
        let build = self.add_user(key)?;
        if let State::Done { product, .. } = &build.state {
            return Some(product.clone());
        }
        build.waiters.push(waiter);
        None
    }

    /// Adds a binary that another node built, with a reference count of 1.
    pub fn adopt(&mut self, binary: Binary, bytes: u64) -> Digest {
        let key = Digest::of_bytes(binary.path.as_os_str().as_encoded_bytes());
        let location = binary.path.clone();
        self.insert(key, State::Done { product: Ok(binary), bytes }, location);
        self.add_user(key);
        key
    }

    pub fn release(&mut self, key: Digest, waiter: Waiter) {
        let Some(build) = self.all.get_mut(&key) else { return };
        build.users = build.users.saturating_sub(1);
        build.waiters.retain(|other| *other != waiter);
        self.mark_if_unused(key);
    }

    /// Marks the next build as running, and returns its payload and its destination.
    pub fn start_next(&mut self) -> Option<(Digest, Payload, PathBuf)> {
        while let Some(key) = self.queue.pop_front() {
            let Some(build) = self.all.get_mut(&key) else { continue };
            if let State::Queued(payload) | State::Retrying(payload) = &build.state {
                let payload = payload.clone();
                let is_retry = matches!(build.state, State::Retrying(_));
                build.state = State::Running { payload: payload.clone(), is_retry };
                return Some((key, payload, build.location.clone()));
            }
        }
        None
    }

    /// Queues a running build once more, unless this was its second try.
    pub fn retry(&mut self, key: Digest) -> bool {
        let Some(build) = self.all.get_mut(&key) else { return false };
        let State::Running { payload, is_retry: false } = &build.state else { return false };
        build.state = State::Retrying(payload.clone());
        self.queue.push_front(key);
        self.mark_if_unused(key);
        true
    }

    /// Queues a running build again, without counting the try.
    pub fn requeue(&mut self, key: Digest) {
        let Some(build) = self.all.get_mut(&key) else { return };
        let State::Running { payload, .. } = &build.state else { return };
        build.state = State::Queued(payload.clone());
        self.queue.push_front(key);
        self.mark_if_unused(key);
    }

    pub fn complete(&mut self, key: Digest, product: Product, bytes: u64) -> Vec<Waiter> {
        let Some(build) = self.all.get_mut(&key) else { return Vec::new() };
        build.state = State::Done { product, bytes };
        let waiters = mem::take(&mut build.waiters);
        self.mark_if_unused(key);
        waiters
    }

    pub fn is_running(&self, key: &Digest) -> bool {
        self.all.get(key).is_some_and(|build| matches!(build.state, State::Running { .. }))
    }

    pub fn location(&self, key: &Digest) -> Option<&Path> {
        self.all.get(key).map(|build| build.location.as_path())
    }

    /// The files and directories of the builds that were dropped.
    pub fn take_obsolete_files(&mut self) -> impl Iterator<Item = PathBuf> {
        self.obsolete_files.drain(..)
    }

    #[cfg(test)]
    pub fn uses(&self) -> u32 {
        self.all.values().map(|build| build.users).sum()
    }

    fn insert(&mut self, key: Digest, state: State, location: PathBuf) {
        let build = Entry { state, location, users: 0, waiters: Vec::new(), unused_since: None };
        self.all.insert(key, build);
    }

    fn add_user(&mut self, key: Digest) -> Option<&mut Entry> {
        let build = self.all.get_mut(&key)?;
        build.users += 1;
        if let Some((_, bytes)) = build.unused_since.take().and_then(|at| self.unused.remove(&at)) {
            self.unused_bytes -= bytes;
        }
        Some(build)
    }

    fn mark_if_unused(&mut self, key: Digest) {
        let Some(build) = self.all.get_mut(&key).filter(|build| build.users == 0) else { return };
        match build.state {
            State::Queued(_) | State::Retrying(_) => drop(self.all.remove(&key)),
            State::Running { .. } => {}
            State::Done { bytes, .. } => {
                let bytes = bytes.max(LEAST_BYTES);
                self.serial += 1;
                build.unused_since = Some(self.serial);
                self.unused.insert(self.serial, (key, bytes));
                self.unused_bytes += bytes;
            }
        }
        // The newest is kept even if it is too large, because the next task probably needs it.
        while self.unused_bytes > KEPT_BYTES && self.unused.len() > 1 {
            let Some((_, (oldest, bytes))) = self.unused.pop_first() else { break };
            self.unused_bytes -= bytes;
            self.obsolete_files.extend(self.all.remove(&oldest).map(|build| build.location));
        }
    }
}

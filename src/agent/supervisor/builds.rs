//! The binaries that are wanted, being built or kept: one for all tasks with equal recipes.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::outbox::SignalChance;
use crate::spec::{CommandLine, Digest, Recipe};
use crate::task::{Binary, Measurement, Target, TaskId};

/// The most that is kept of builds which no task is using.
pub const KEPT_BYTES: u64 = 256 << 20;
/// What even a failed or tiny build counts as, which bounds their number.
const LEAST_BYTES: u64 = 32 << 10;

#[derive(Debug, Clone)]
pub enum BuildInput {
    Kernel(Recipe, Target),
    /// A command spec's build step.
    Step(CommandLine),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Waiter {
    Task(TaskId),
    /// A position among the supervisor's references.
    Reference(usize),
}

pub type Product = Result<Binary, Box<(Measurement, SignalChance)>>;

enum State {
    Queued(BuildInput),
    Running { order: BuildInput, is_retry: bool },
    Retrying(BuildInput),
    Done { product: Product, bytes: u64 },
}

struct Build {
    state: State,
    location: PathBuf,
    users: u32,
    waiters: Vec<Waiter>,
    /// Its key in `unused`, while it is there.
    shelved: Option<u64>,
}

pub struct Builds {
    directory: PathBuf,
    all: FxHashMap<Digest, Build>,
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
        Self {
            directory,
            all: FxHashMap::default(),
            queue: VecDeque::new(),
            unused: BTreeMap::new(),
            unused_bytes: 0,
            serial: 0,
            obsolete_files: Vec::new(),
        }
    }

    /// Takes a use of the build, to be given up with `release`. Gives its product if it is done;
    /// otherwise `complete` will name the waiter. `order` is told where the product is to go.
    pub fn demand(
        &mut self,
        key: Digest,
        waiter: Waiter,
        order: impl FnOnce(&Path) -> BuildInput,
    ) -> Option<Product> {
        if !self.all.contains_key(&key) {
            self.serial += 1;
            let location = self.directory.join(self.serial.to_string());
            self.insert(key, State::Queued(order(&location)), location);
            match waiter {
                Waiter::Task(_) => self.queue.push_back(key),
                Waiter::Reference(_) => self.queue.push_front(key),
            }
        }
        let build = self.take_use(key)?;
        if let State::Done { product, .. } = &build.state {
            return Some(product.clone());
        }
        build.waiters.push(waiter);
        None
    }

    /// Takes charge of a binary built elsewhere, and a use of it.
    pub fn adopt(&mut self, binary: Binary, bytes: u64) -> Digest {
        let key = Digest::of_bytes(binary.path.as_os_str().as_encoded_bytes());
        let location = binary.path.clone();
        self.insert(key, State::Done { product: Ok(binary), bytes }, location);
        self.take_use(key);
        key
    }

    pub fn release(&mut self, key: Digest, waiter: Waiter) {
        let Some(build) = self.all.get_mut(&key) else { return };
        build.users = build.users.saturating_sub(1);
        build.waiters.retain(|other| *other != waiter);
        self.shelve_if_unused(key);
    }

    /// Marks the next build as running, and gives what to do and where its product goes.
    pub fn start_next(&mut self) -> Option<(Digest, BuildInput, PathBuf)> {
        while let Some(key) = self.queue.pop_front() {
            let Some(build) = self.all.get_mut(&key) else { continue };
            if let State::Queued(order) | State::Retrying(order) = &build.state {
                let order = order.clone();
                let is_retry = matches!(build.state, State::Retrying(_));
                build.state = State::Running { order: order.clone(), is_retry };
                return Some((key, order, build.location.clone()));
            }
        }
        None
    }

    /// Queues a running build once more, unless this was its second try.
    pub fn retry(&mut self, key: Digest) -> bool {
        let Some(build) = self.all.get_mut(&key) else { return false };
        let State::Running { order, is_retry: false } = &build.state else { return false };
        build.state = State::Retrying(order.clone());
        self.queue.push_front(key);
        self.shelve_if_unused(key);
        true
    }

    /// Queues a running build again, without counting the try.
    pub fn requeue(&mut self, key: Digest) {
        let Some(build) = self.all.get_mut(&key) else { return };
        let State::Running { order, .. } = &build.state else { return };
        build.state = State::Queued(order.clone());
        self.queue.push_front(key);
        self.shelve_if_unused(key);
    }

    pub fn complete(&mut self, key: Digest, product: Product, bytes: u64) -> Vec<Waiter> {
        let Some(build) = self.all.get_mut(&key) else { return Vec::new() };
        build.state = State::Done { product, bytes };
        let waiters = mem::take(&mut build.waiters);
        self.shelve_if_unused(key);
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
        let build = Build { state, location, users: 0, waiters: Vec::new(), shelved: None };
        self.all.insert(key, build);
    }

    fn take_use(&mut self, key: Digest) -> Option<&mut Build> {
        let build = self.all.get_mut(&key)?;
        build.users += 1;
        if let Some((_, bytes)) = build.shelved.take().and_then(|at| self.unused.remove(&at)) {
            self.unused_bytes -= bytes;
        }
        Some(build)
    }

    fn shelve_if_unused(&mut self, key: Digest) {
        let Some(build) = self.all.get_mut(&key).filter(|build| build.users == 0) else { return };
        match build.state {
            State::Queued(_) | State::Retrying(_) => drop(self.all.remove(&key)),
            State::Running { .. } => {}
            State::Done { bytes, .. } => {
                let bytes = bytes.max(LEAST_BYTES);
                self.serial += 1;
                build.shelved = Some(self.serial);
                self.unused.insert(self.serial, (key, bytes));
                self.unused_bytes += bytes;
            }
        }
        // The newest stays whatever its size: the next task is the likeliest to want it.
        while self.unused_bytes > KEPT_BYTES && self.unused.len() > 1 {
            let Some((_, (oldest, bytes))) = self.unused.pop_first() else { break };
            self.unused_bytes -= bytes;
            self.obsolete_files.extend(self.all.remove(&oldest).map(|build| build.location));
        }
    }
}

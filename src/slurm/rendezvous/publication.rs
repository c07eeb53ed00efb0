//! Rank 0's side: publishes the note and answers requests for the key.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::munge::Sealed;
use super::{HEAD_START, NODE_DIRECTORY, NOTE, Note, NoteKey, Places, exchange, private};
use crate::slurm::{Job, Step, client};

/// Files older than this are removed. It exceeds a job's length, so running steps keep their files.
const STALE: Duration = Duration::from_secs(31 * 24 * 3600);

/// Set when all ranks have connected, which ends the publication.
#[derive(Clone, Default)]
pub struct AllCame(Arc<AtomicBool>);

impl AllCame {
    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// A thread that publishes rank 0's note until all ranks have connected or this is dropped.
pub struct Publication {
    ended: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Publication {
    /// `body` is not secret. `key` is `None` if each rank reads a key file.
    pub fn start(
        job: &Job,
        step: &Step,
        body: impl Serialize + Send + 'static,
        key: Option<Vec<u8>>,
        all_came: AllCame,
    ) -> io::Result<Self> {
        let ended = Arc::new(AtomicBool::new(false));
        let (job, step, has_ended) = (job.clone(), step.clone(), ended.clone());
        let thread = thread::Builder::new().name("rendezvous".into()).spawn(move || {
            let ended = || has_ended.load(Ordering::Relaxed);
            if let Err(error) = publish(&job, &step, &body, key.as_deref(), &all_came, ended) {
                tracing::warn!("cannot send the driver's address to the other ranks: {error}");
            }
        })?;
        Ok(Self { ended, thread: Some(thread) })
    }
}

impl Drop for Publication {
    fn drop(&mut self) {
        self.ended.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn publish(
    job: &Job,
    step: &Step,
    body: &impl Serialize,
    key: Option<&[u8]>,
    all_came: &AllCame,
    ended: impl Fn() -> bool,
) -> io::Result<()> {
    let places = Places::of(step);
    let is_one_node = step.local_ranks.len() == step.tasks as usize;
    let public_key = match key {
        None => NoteKey::InKeyFile,
        Some(_) if is_one_node => NoteKey::OnRequest("a step on one node does not use it".into()),
        Some(key) => Sealed::new(key).map_or_else(NoteKey::OnRequest, NoteKey::Sealed),
    };
    let needs_directory = !is_one_node && matches!(public_key, NoteKey::OnRequest(_));
    let note = serde_json::to_vec(&Note { body, key: public_key })?;

    let started = Instant::now();
    let mut directories = None;
    let mut serve = |is_due: bool| {
        if is_due || needs_directory || started.elapsed() > HEAD_START {
            directories.get_or_insert_with(|| places.share(&note));
        }
        for (directory, key) in directories.iter().flatten().zip(key.iter().cycle()) {
            exchange::answer_requests(directory, key);
        }
    };
    let sent = if is_one_node {
        let key = key.map_or(NoteKey::InKeyFile, |key| NoteKey::Plain(key.into()));
        private::write(&places.node, &serde_json::to_vec(&Note { body, key })?)
    } else {
        private::temporary(Path::new(NODE_DIRECTORY), &note).and_then(|source| {
            client::broadcast(job, step, source.path(), &places.node, || {
                serve(false);
                // Keep trying briefly after the run ends: late ranks need the note to learn that.
                started.elapsed() > HEAD_START && (ended() || all_came.get())
            })
        })
    };
    if let Err(error) = &sent {
        tracing::debug!("cannot put the driver's address on each node: {error}");
    }
    if step.local_ranks.len() == 1 {
        places.clear_node();
    }
    serve(sent.is_err());
    while !all_came.get() && !ended() {
        thread::park_timeout(Duration::from_millis(50));
        serve(false);
    }
    // Give late ranks a moment to read the working directory. The copy at home stays for them.
    if !all_came.get() && sent.is_err() {
        thread::sleep(HEAD_START.saturating_sub(started.elapsed()));
    }
    if all_came.get() {
        places.clear_node();
    }
    for directory in directories.iter().flatten() {
        if all_came.get() || *directory == places.working {
            let _ = fs::remove_dir_all(directory);
        }
    }
    Ok(())
}

impl Places {
    /// Writes the note to each shared directory that can be created, and returns those directories.
    pub(super) fn share(&self, note: &[u8]) -> Vec<PathBuf> {
        if let Some(parent) = self.home.as_deref().and_then(Path::parent) {
            prepare(parent);
        }
        let is_written = |directory: &&PathBuf| {
            let _ = DirBuilder::new().mode(0o700).create(directory);
            private::check_directory(directory)
                .and_then(|()| private::write(&directory.join(NOTE), note))
                .inspect_err(|error| tracing::debug!("{}: {error}", directory.display()))
                .is_ok()
        };
        self.shared().filter(is_written).cloned().collect()
    }
}

/// Creates the directory, and removes old files that steps left for ranks that never connected.
pub(super) fn prepare(directory: &Path) {
    let _ = DirBuilder::new().recursive(true).mode(0o700).create(directory);
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let written = entry.metadata().and_then(|metadata| metadata.modified());
        if written.is_ok_and(|written| written.elapsed().is_ok_and(|age| age > STALE)) {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}

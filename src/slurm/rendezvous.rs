//! Gets a small secret note from rank 0 to the other tasks of its step.
//!
//! `sbcast` puts it in each node's memory, which needs no shared file system. If that fails, or a
//! rank stays away, it is also left in the home and working directories, which may be shared.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::unistd::geteuid;
use tempfile::NamedTempFile;

use super::{Job, Step, client};

const NODE_DIRECTORY: &str = "/dev/shm";
/// How long `sbcast` has before the shared directories are tried too.
const HEAD_START: Duration = Duration::from_secs(2);
const STALE: Duration = Duration::from_secs(24 * 3600);
const MAX_NOTE_BYTES: u64 = 64 << 10;

/// Where the note of one step may be.
#[derive(Clone)]
pub struct Places {
    node: PathBuf,
    home: Option<PathBuf>,
    working: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "no word came from rank 0 within {}; looked for:{looked}\nRank 0 must run the same command, \
     and needs sbcast or a directory that the nodes share. --connect-timeout waits longer",
    humantime::format_duration(*waited)
)]
pub struct NoWord {
    waited: Duration,
    looked: String,
}

impl Places {
    pub fn of(step: &Step) -> Self {
        let name = format!("ktune-slurm-{}-{}", geteuid(), step.name);
        Self {
            node: Path::new(NODE_DIRECTORY).join(&name),
            home: std::env::home_dir()
                .map(|home| home.join(".cache/ktune-slurm-steps").join(&name)),
            working: format!(".{name}").into(),
        }
    }

    fn shared(&self) -> impl Iterator<Item = &PathBuf> {
        self.home.iter().chain([&self.working])
    }

    /// Waits for a note that `parse` accepts; it may be shown one that is still being written.
    pub fn wait<T>(
        &self,
        limit: Duration,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T, NoWord> {
        let (mut waited, mut pause) = (Duration::ZERO, Duration::from_millis(2));
        loop {
            let mut looked = String::new();
            // NFS remembers that a name was absent, so asking too early would delay the answer.
            let shared = self.shared().filter(|_| waited >= limit.min(HEAD_START / 8));
            for path in [&self.node].into_iter().chain(shared) {
                let problem = match read_private(path).map(|note| parse(&note)) {
                    Ok(Some(note)) => return Ok(note),
                    Ok(None) => "it is incomplete".to_string(),
                    Err(error) => error.to_string(),
                };
                looked += &format!("\n  {}: {problem}", path.display());
            }
            if waited >= limit {
                return Err(NoWord { waited: limit, looked });
            }
            thread::sleep(pause);
            waited += pause;
            pause = (waited / 8).clamp(pause, Duration::from_millis(500));
            // Listing a directory makes NFS look again.
            if let Some(directory) = self.home.as_deref().and_then(Path::parent)
                && waited > HEAD_START
            {
                let _ = fs::read_dir(directory).map(Iterator::count);
            }
        }
    }

    /// For when every rank of this node has read the note.
    pub fn clear_node(&self) {
        let _ = fs::remove_file(&self.node);
    }

    fn share(&self, note: &[u8]) {
        if let Some(directory) = self.home.as_deref().and_then(Path::parent) {
            let _ = DirBuilder::new().recursive(true).mode(0o700).create(directory);
            sweep(directory);
        }
        for path in self.shared() {
            if let Err(error) = write_private(path, note) {
                tracing::debug!("cannot write {}: {error}", path.display());
            }
        }
    }
}

/// Tells a publication that nobody needs it any more.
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

/// Rank 0's note, kept on offer by a thread until all have come or this is dropped.
pub struct Publication {
    ended: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Publication {
    pub fn start(job: &Job, step: &Step, note: Vec<u8>, all_came: AllCame) -> io::Result<Self> {
        let ended = Arc::new(AtomicBool::new(false));
        let (job, step, has_ended) = (job.clone(), step.clone(), ended.clone());
        let thread = thread::Builder::new().name("rendezvous".into()).spawn(move || {
            publish(&job, &step, &note, &all_came, || has_ended.load(Ordering::Relaxed));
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

fn publish(job: &Job, step: &Step, note: &[u8], all_came: &AllCame, ended: impl Fn() -> bool) {
    let places = Places::of(step);
    let started = Instant::now();
    let mut shared = false;
    let mut share_if = |due: bool| {
        if (due || started.elapsed() > HEAD_START) && !std::mem::replace(&mut shared, true) {
            places.share(note);
        }
    };
    let sent = if step.local_ranks.len() == step.tasks as usize {
        write_private(&places.node, note)
    } else {
        private_file(Path::new(NODE_DIRECTORY), note).and_then(|source| {
            client::broadcast(job, step, source.path(), &places.node, || {
                share_if(false);
                // Even after the run, the note is how latecomers learn that they may go.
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
    share_if(sent.is_err());
    while !all_came.get() && !ended() {
        share_if(false);
        thread::park_timeout(Duration::from_millis(100));
    }
    if shared {
        // Those still to come get a moment to look here. The copy at home is kept for them.
        if all_came.get() {
            places.home.iter().for_each(|home| drop(fs::remove_file(home)));
        } else if sent.is_err() {
            thread::sleep(HEAD_START.saturating_sub(started.elapsed()));
        }
        let _ = fs::remove_file(&places.working);
    }
}

fn private_file(directory: &Path, note: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix_in(".ktune-slurm-", directory)?;
    file.write_all(note)?;
    Ok(file)
}

fn write_private(path: &Path, note: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    private_file(path.parent().unwrap_or(&path), note)?.persist(&path)?;
    Ok(())
}

/// The name can be guessed, so only a file that nobody else could have written is believed.
fn read_private(path: &Path) -> io::Result<Vec<u8>> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o077 != 0 {
        return Err(io::Error::other("it is not a private file of this user"));
    }
    let mut note = Vec::new();
    file.take(MAX_NOTE_BYTES).read_to_end(&mut note)?;
    Ok(note)
}

/// Removes the notes that earlier steps kept for ranks that never came.
fn sweep(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let written = entry.metadata().and_then(|metadata| metadata.modified());
        if written.is_ok_and(|written| written.elapsed().is_ok_and(|age| age > STALE)) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn places(root: &Path) -> Places {
        let home = Some(root.join("home/steps/note"));
        Places { node: root.join("node"), home, working: root.join("working") }
    }

    fn look(places: &Places) -> Result<(), NoWord> {
        places.wait(Duration::from_millis(5), |note| (note == b"whole").then_some(()))
    }

    #[test]
    fn only_a_whole_private_file_is_believed() {
        let root = tempfile::tempdir().unwrap();
        let places = places(root.path());
        write_private(&places.node, b"who").unwrap();
        assert!(look(&places).unwrap_err().to_string().contains("incomplete"));
        write_private(&places.node, b"whole").unwrap();
        assert!(look(&places).is_ok());
        fs::rename(&places.node, root.path().join("elsewhere")).unwrap();
        symlink("elsewhere", &places.node).unwrap();
        assert!(look(&places).is_err());
        fs::rename(root.path().join("elsewhere"), &places.node).unwrap();
        fs::set_permissions(&places.node, fs::Permissions::from_mode(0o644)).unwrap();
        assert!(look(&places).unwrap_err().to_string().contains("not a private file"));
    }

    #[test]
    fn either_shared_directory_is_enough_and_old_notes_go() {
        let root = tempfile::tempdir().unwrap();
        let places = places(root.path());
        let old = root.path().join("home/steps/old");
        fs::create_dir_all(old.parent().unwrap()).unwrap();
        fs::File::create(&old).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        for lost in places.shared() {
            places.share(b"whole");
            fs::remove_file(lost).unwrap();
            assert!(look(&places).is_ok());
        }
        assert!(!old.exists());
    }
}

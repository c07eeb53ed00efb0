//! The private directory of a daemon.

use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

const PREFIX: &str = "ktune-mps-";
/// A socket's path holds 107 bytes, and the daemon's own names take some of them.
const LONGEST_PARENT: usize = 48;
/// A newer directory is kept, because its owner may not have locked it yet.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// A new directory, and its lock. `TMPDIR` comes last: on a cluster it is often long, or on a
/// shared file system.
pub fn make() -> io::Result<(PathBuf, File)> {
    make_in(Path::new("/tmp")).or_else(|error| {
        let parents = [PathBuf::from("/dev/shm"), env::temp_dir()];
        let mut short = parents.iter().filter(|parent| parent.as_os_str().len() <= LONGEST_PARENT);
        short.find_map(|parent| make_in(parent).ok()).ok_or(error)
    })
}

pub fn is_ours(directory: &Path) -> bool {
    directory.file_name().is_some_and(|name| name.as_bytes().starts_with(PREFIX.as_bytes()))
}

fn make_in(parent: &Path) -> io::Result<(PathBuf, File)> {
    remove_abandoned(parent);
    let mut builder = tempfile::Builder::new();
    let made =
        builder.prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
    let lock = File::open(made.path())?;
    // Failure is harmless: without working locks, `remove_abandoned` removes nothing.
    let _ = lock.lock();
    Ok((made.keep(), lock))
}

/// Removes directories of dead runs. Slurm's SIGKILL leaves no process of a job to clean up.
fn remove_abandoned(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| is_ours(&entry.path())) {
        let is_old = entry.metadata().is_ok_and(|facts| {
            let age = facts.modified().ok().and_then(|time| time.elapsed().ok());
            facts.is_dir()
                && facts.uid() == nix::unistd::geteuid().as_raw()
                && age > Some(ABANDONED_AFTER)
        });
        if is_old && File::open(entry.path()).is_ok_and(|directory| directory.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_our_own_old_and_unlocked_directories_are_removed() {
        let parent = tempfile::tempdir().unwrap();
        let (in_use, _lock) = make_in(parent.path()).unwrap();
        let [abandoned, young, foreign] =
            ["ktune-mps-old", "ktune-mps-new", "nvidia-mps"].map(|name| parent.path().join(name));
        [&abandoned, &young, &foreign].map(fs::create_dir).into_iter().for_each(Result::unwrap);
        for old in [&in_use, &abandoned, &foreign] {
            File::open(old).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        make_in(parent.path()).unwrap();
        assert_eq!(
            [in_use, abandoned, young, foreign].map(|path| path.exists()),
            [true, false, true, true]
        );
    }
}

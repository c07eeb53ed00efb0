//! The compile cache: one checksummed file for each key.
//!
//! Entries are created by renaming and never changed in place, so any number of processes and nodes
//! can share a directory without a lock. A reader verifies the key and the checksum.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use serde::{Deserialize, Serialize};

use super::Artifact;
use crate::task::Digest;

/// The version of the layout. Caches of other versions can share the directory.
const LAYOUT: &str = "v1";
const PARTIAL_PREFIX: &str = "partial-";
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// How often the size is checked, on average, while the limit's worth of bytes is written.
const TRIMS_PER_FILL: u64 = 100;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The files that the build read and the key does not cover, with their digests. The entry is
    /// valid only while they are unchanged. Relative paths start at the sources' root.
    pub dependencies: Vec<(PathBuf, Digest)>,
    /// A binary, or the log of a compile error that would occur again.
    pub product: Result<Artifact, String>,
}

pub fn default_cache_dir() -> Option<PathBuf> {
    let directory = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let caches = directory("XDG_CACHE_HOME").or_else(|| Some(directory("HOME")?.join(".cache")))?;
    Some(caches.join("ktune-slurm"))
}

pub struct Cache {
    directory: PathBuf,
    limit_bytes: u64,
    trim_is_due: bool,
}

impl Cache {
    pub fn new(directory: PathBuf, limit_bytes: u64) -> Self {
        Self { directory, limit_bytes, trim_is_due: false }
    }

    /// The error is a warning for the user.
    pub fn get(&self, key: Digest) -> Result<Option<Entry>, String> {
        use io::ErrorKind::{NotADirectory, NotFound, StaleNetworkFileHandle};
        let path = self.path(key);
        let bytes = match fs::read(&path) {
            Ok(bytes) => bytes,
            Err(e) if matches!(e.kind(), NotFound | NotADirectory | StaleNetworkFileHandle) => {
                return Ok(None);
            }
            Err(error) => return Err(self.warning(&format!("cannot be read ({error})"))),
        };
        let entry = bytes.split_first_chunk().and_then(|(sum, body)| {
            (checksum(key, body) == *sum).then(|| postcard::from_bytes(body).ok())?
        });
        if entry.is_none() {
            return Err(self.warning("has a damaged entry"));
        }
        // The oldest entries are evicted first. In a read-only cache this fails, which is harmless.
        let _ = fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Ok(entry)
    }

    /// The error is a warning for the user.
    pub fn put(&mut self, key: Digest, entry: &Entry) -> Result<(), String> {
        let written = self.write(key, entry).map_err(|error| {
            let problem = self.warning(&format!("cannot be written ({})", error.kind()));
            format!("{problem}; choose another with --cache-dir")
        })?;
        // Trim at random intervals, using the key as the random number. Processes then need no
        // shared byte count.
        let random = u64::from_le_bytes(std::array::from_fn(|at| key.0[at + 16]));
        self.trim_is_due |= random % (self.limit_bytes / TRIMS_PER_FILL).max(1) < written;
        Ok(())
    }

    /// If a trim is due, removes the least recently used entries.
    pub fn tidy(&mut self) {
        if !std::mem::take(&mut self.trim_is_due) {
            return;
        }
        let mut entries = Vec::new();
        for file in list(&self.directory.join(LAYOUT)).flat_map(|shard| list(&shard.path())) {
            let Ok(facts) = file.metadata() else { continue };
            let used = facts.modified().unwrap_or(SystemTime::UNIX_EPOCH);
            let name = file.file_name().to_string_lossy().into_owned();
            if name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                entries.push((used, facts.len(), file.path()));
            } else if name.starts_with(PARTIAL_PREFIX)
                && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            {
                let _ = fs::remove_file(file.path());
            }
        }
        entries.sort();
        // Leave 10% free for what is written before the next trim.
        let mut room = self.limit_bytes / 10 * 9;
        for (_, bytes, path) in entries.into_iter().rev() {
            if bytes > room {
                // Another process may have removed it first.
                let _ = fs::remove_file(path);
            }
            room = room.saturating_sub(bytes);
        }
    }

    fn write(&self, key: Digest, entry: &Entry) -> io::Result<u64> {
        let body = postcard::to_stdvec(entry).map_err(io::Error::other)?;
        let path = self.path(key);
        let shard = path.parent().unwrap_or(&self.directory);
        fs::create_dir_all(shard)?;
        // The umask decides who shares the cache.
        let mut file = tempfile::Builder::new()
            .prefix(PARTIAL_PREFIX)
            .rand_bytes(12)
            .permissions(fs::Permissions::from_mode(0o666))
            .tempfile_in(shard)?;
        let bytes = [&checksum(key, &body)[..], &body].concat();
        file.write_all(&bytes)?;
        // NFS sends a file's content on close, so close it before the rename.
        file.into_temp_path().persist(&path)?;
        Ok(bytes.len() as u64)
    }

    fn path(&self, key: Digest) -> PathBuf {
        let name = hex::encode(key.0);
        self.directory.join(LAYOUT).join(&name[..2]).join(&name)
    }

    fn warning(&self, problem: &str) -> String {
        format!(
            "the compile cache {} {problem}, so kernels are compiled again",
            self.directory.display()
        )
    }
}

/// Includes the key, so that a valid entry under the wrong name is rejected.
fn checksum(key: Digest, body: &[u8]) -> [u8; 32] {
    blake3::keyed_hash(&key.0, body).into()
}

fn list(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(fill: u8) -> Entry {
        let artifact = Artifact { image: vec![fill; 1000], ..Artifact::default() };
        Entry { dependencies: Vec::new(), product: Ok(artifact) }
    }

    #[test]
    fn damage_is_a_warning_and_is_repaired() {
        let directory = tempfile::tempdir().unwrap();
        let mut cache = Cache::new(directory.path().into(), 1 << 20);
        let (key, other) = (Digest::of(&1), Digest::of(&2));
        assert_eq!(cache.get(key), Ok(None));
        cache.put(other, &entry(2)).unwrap();
        cache.put(key, &entry(1)).unwrap();
        let valid = fs::read(cache.path(key)).unwrap();
        let mut flipped = valid.clone();
        flipped[500] ^= 1;
        for damaged in [&flipped, &valid[..900], &[], &fs::read(cache.path(other)).unwrap()] {
            fs::write(cache.path(key), damaged).unwrap();
            assert!(cache.get(key).unwrap_err().contains("damaged"));
            cache.put(key, &entry(1)).unwrap();
            assert_eq!(cache.get(key), Ok(Some(entry(1))));
        }
    }

    #[test]
    fn the_size_is_bounded_and_used_entries_stay() {
        let directory = tempfile::tempdir().unwrap();
        let mut cache = Cache::new(directory.path().into(), 20_000);
        let favourite = Digest::of(&0);
        cache.put(favourite, &entry(0)).unwrap();
        let foreign = cache.path(favourite).with_file_name("notes.txt");
        fs::write(&foreign, "not ours").unwrap();
        for number in 1..60 {
            cache.put(Digest::of(&number), &entry(1)).unwrap();
            assert_eq!(cache.get(favourite), Ok(Some(entry(0))));
            cache.tidy();
            let files = list(&directory.path().join(LAYOUT)).flat_map(|shard| list(&shard.path()));
            assert!(files.map(|file| file.metadata().unwrap().len()).sum::<u64>() <= 20_000);
        }
        assert!(foreign.exists());
    }

    #[test]
    fn racing_writers_never_show_half_an_entry() {
        let directory = tempfile::tempdir().unwrap();
        let key = Digest::of(&1);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let mut cache = Cache::new(directory.path().into(), 1 << 20);
                    for _ in 0..50 {
                        cache.put(key, &entry(1)).unwrap();
                        assert_eq!(cache.get(key), Ok(Some(entry(1))));
                    }
                });
            }
        });
    }
}

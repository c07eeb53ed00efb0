//! Content hashes, which name inputs, binaries and results.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::{fmt, io};

use rayon_core::ThreadPoolBuilder;
use serde::{Deserialize, Serialize};

/// Data files may have gigabytes, so several threads hash each part of this size.
const PARALLEL_BYTES: u64 = 16 << 20;
const THREADS: usize = 8;

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    pub fn of_file(path: &Path) -> io::Result<Self> {
        let (mut file, mut hasher) = (File::open(path)?, blake3::Hasher::new());
        let (parts, mut part) = (file.metadata()?.len() / PARALLEL_BYTES, Vec::new());
        // Unlike rayon's global pool, this one does not panic if threads are refused.
        let pool = (parts > 0).then(|| ThreadPoolBuilder::new().num_threads(THREADS).build());
        if let Some(Ok(pool)) = pool {
            for _ in 0..parts {
                part.clear();
                file.by_ref().take(PARALLEL_BYTES).read_to_end(&mut part)?;
                pool.install(|| hasher.update_rayon(&part));
            }
        }
        Ok(hasher.update_reader(file)?.finalize().into())
    }

    /// Hashes a value's postcard encoding, in which every list and string carries its length.
    ///
    /// A path that is not UTF-8 cannot be encoded. The `Debug` text of such a value is hashed
    /// instead, which spells out every byte of the path.
    pub fn of<T: Serialize + fmt::Debug + ?Sized>(value: &T) -> Self {
        let bytes =
            postcard::to_stdvec(value).unwrap_or_else(|_| format!("{value:?}").into_bytes());
        Self::of_bytes(&bytes)
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0[..16]))
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    use super::*;
    use crate::task::CommandLine;

    #[test]
    fn values_that_cannot_be_encoded_still_differ() {
        let of_path = |bytes: &[u8]| Digest::of(Path::new(OsStr::from_bytes(bytes)));
        assert_eq!(of_path(b"a\xff"), of_path(b"a\xff"));
        assert_ne!(of_path(b"a\xff"), of_path(b"a\xfe"));
    }

    #[test]
    fn a_large_file_has_the_digest_of_its_bytes() {
        let mut bytes = vec![7; 2 * PARALLEL_BYTES as usize + 5];
        bytes[PARALLEL_BYTES as usize] = 8;
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &bytes).unwrap();
        assert_eq!(Digest::of_file(file.path()).unwrap(), Digest::of_bytes(&bytes));
    }

    #[test]
    fn a_command_is_hashed_as_in_stored_journals() {
        let command = CommandLine { words: vec!["a".into()], environment: Vec::new() };
        assert_eq!(Digest::of(&command), Digest::of_bytes(&[1, 1, b'a', 0]));
    }
}

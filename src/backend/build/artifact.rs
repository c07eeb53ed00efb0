//! A compiled kernel as one self-contained, checksummed file.

use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::spec::Digest;
use crate::task::{Binary, Readings};

/// Starts the file. Its last byte is the layout's version.
const MAGIC: &[u8; 8] = b"ktunebn1";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    /// A cubin, an OpenCL program binary, or a shared object whose kernels are all
    /// `extern "C" float entry(void **arguments)`.
    #[serde(with = "serde_bytes")]
    pub image: Vec<u8>,
    /// The names in the image of the recipe's kernels.
    pub kernels: Vec<String>,
    /// The names in the image of the recipe's symbols.
    pub symbols: Vec<String>,
    /// What the compiler reported, such as `registers` and `spill_bytes`.
    pub readings: Readings,
}

impl Artifact {
    pub fn read(path: &Path) -> io::Result<Self> {
        let bytes = std::fs::read(path)?;
        let damaged = || format!("{} is damaged, or is from another version", path.display());
        Self::from_bytes(&bytes).ok_or_else(|| io::Error::other(damaged()))
    }

    /// Equal for equal code, whatever it was built from.
    pub fn digest(&self) -> Digest {
        Digest::of(self)
    }

    /// Writes the file, and names it by its content.
    pub fn write(&self, path: &Path) -> io::Result<Binary> {
        let body = postcard::to_stdvec(self).map_err(io::Error::other)?;
        let digest = Digest::of_bytes(&body);
        std::fs::File::create(path)?.write_all(&[MAGIC, &digest.0[..], &body].concat())?;
        Ok(Binary { path: path.to_owned(), digest })
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (digest, body) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        (Digest::of_bytes(body).0 == *digest).then(|| postcard::from_bytes(body).ok())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_damage_to_the_file_is_noticed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("binary");
        let artifact =
            Artifact { image: vec![1, 2, 3], kernels: vec!["k".into()], ..Artifact::default() };
        artifact.write(&path).unwrap();
        assert_eq!(Artifact::read(&path).unwrap(), artifact);
        let bytes = std::fs::read(&path).unwrap();
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert_eq!(Artifact::from_bytes(&flipped), None);
            assert_eq!(Artifact::from_bytes(&bytes[..at]), None);
        }
    }
}

//! Content hashes, which name inputs, binaries and results.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    /// Hashes a value's wire form, in which every list and string carries its length.
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        // Encoding fails only for sequences of unknown length and for paths that are not UTF-8,
        // and no hashed type holds either.
        Self::of_bytes(&postcard::to_stdvec(value).unwrap_or_default())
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

//! The files that tasks use: binaries and data.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Digest;

/// What a compiler must know of a device: `sm_90` for CUDA, the processor's model for host code,
/// the platform and device for OpenCL. Nodes with equal targets can run each other's binaries.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target(pub String);

/// A compiled kernel on this node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Binary {
    /// One self-contained file, which works on another node as it is.
    pub path: PathBuf,
    /// Equal for binaries that behave the same, whatever they were built from.
    pub digest: Digest,
}

/// An input or an expected output. It is too large to keep in a spec, and is sent to each node
/// once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    /// Where the driver found it.
    pub origin: PathBuf,
    pub bytes: u64,
    pub digest: Digest,
}

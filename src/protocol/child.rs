//! The messages between an agent and its compilers and workers.
//!
//! A child's standard input is a Unix socket, used in both directions, so that what a kernel
//! prints cannot be taken for a message. Each message is its length, as four little-endian bytes,
//! and then its postcard form. A child answers its requests one by one, in order, and exits when
//! the socket closes.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::spec::{Config, Recipe, Spec};
use crate::task::{Binary, Measurement, Target, Trial};

pub const LENGTH_BYTES: usize = 4;
/// The parameter that confines a kernel to a part of the SMs.
pub const SM_PERCENTAGE: &str = "cuda_sm_percentage";

/// Appends the message after its length, so that several can go in one write.
pub fn encode(message: &impl Serialize, frames: &mut Vec<u8>) -> io::Result<()> {
    let start = frames.len();
    let body = start + LENGTH_BYTES;
    frames.resize(body, 0);
    postcard::to_io(message, &mut *frames).map_err(io::Error::other)?;
    let length = u32::try_from(frames.len() - body).map_err(io::Error::other)?;
    frames[start..body].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

/// The first message to a compiler or a worker.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setup {
    pub spec: Arc<Spec>,
    /// Holds the spec's sources under their names.
    pub source_dir: PathBuf,
    /// Where each of the spec's data files is on this node.
    pub data_files: Vec<PathBuf>,
    /// For the child's temporary files.
    pub scratch_dir: PathBuf,
    pub cache_dir: Option<PathBuf>,
    pub cache_bytes: u64,
    /// The device that a worker must find itself on.
    pub uuid: Option<String>,
    /// The part of the SMs that a worker keeps to, from 0, and the number of parts.
    pub partition: Option<(u32, u32)>,
    /// Other slots use the worker's device at the same time.
    pub has_neighbours: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BuildRequest {
    pub recipe: Recipe,
    pub target: Target,
    /// Where to leave the binary.
    pub destination: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum FromCompiler {
    Built {
        binary: Binary,
        cached: bool,
    },
    Rejected {
        log: String,
        /// The same source would be refused again.
        lasting: bool,
    },
    /// The compiler itself is missing or broken, whatever the source.
    Unable(String),
    /// Answers no request.
    Warning(String),
    /// Answers no request. See `Builder::take_files_read`.
    FilesRead(Vec<PathBuf>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunRequest {
    pub trial: Trial,
    pub binary: Binary,
    /// The reference, and the configuration that it was built with.
    pub reference: Option<(Binary, Config)>,
}

/// What a worker found on opening its device.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceFacts {
    /// The SMs that it may use, on a GPU.
    pub sm_count: Option<u32>,
    /// The SMs granted for each value of the spec's `cuda_sm_percentage`.
    pub sm_grants: Vec<(u32, u32)>,
    /// It is a client of an MPS server.
    pub under_mps: bool,
}

impl DeviceFacts {
    /// The SMs that a configuration is granted.
    pub fn sm_count_for(&self, spec: &Spec, config: &Config) -> Option<u32> {
        let grant = self.sm_grants.iter().find(|(percentage, _)| {
            config.values(&spec.parameters).any(|(name, value)| {
                name == SM_PERCENTAGE && value.as_f64() == Some(f64::from(*percentage))
            })
        });
        grant.map(|&(_, sm_count)| sm_count).or(self.sm_count)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum FromWorker {
    /// Answers `Setup`.
    Ready(DeviceFacts),
    /// The device cannot be used, whatever the configuration. The worker exits.
    Unable(String),
    /// No configuration can be judged as the spec is written. Answers `Setup` or a request.
    BadSpec(String),
    /// Sent before and after filling buffers and running the reference, for which the
    /// configuration is neither timed nor blamed.
    Preparing(bool),
    /// Sampling is taking a while, but launches do return: the timeout starts again.
    Alive,
    Measured {
        measurement: Measurement,
        /// Seconds, as in a task's timeline.
        transfer: f64,
        verify: f64,
        measure: f64,
        /// Its context is spoilt. The worker exits, and answers no more requests.
        poisoned: bool,
    },
    /// Answers no request.
    Warning(String),
}

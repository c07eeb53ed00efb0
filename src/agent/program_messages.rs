//! The messages between an agent and its shepherds, framed as in `protocol::child`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::process::Environment;
use crate::spec::{Background, CommandLine, Spec};
use crate::task::Measurement;

/// The first message to a shepherd.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProgramSetup {
    /// Where its programs run.
    pub directory: PathBuf,
    /// Holds the logs of sub-jobs, or a command's output until it has been searched.
    pub logs: PathBuf,
    pub spec: Option<Arc<Spec>>,
    /// It is in the compile pool, whose process groups are paused as one.
    pub is_builder: bool,
    /// Slurm may send its warning to the programs too, and they are to outlive it.
    pub ignores_warning: bool,
}

/// Why a program is run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProgramKind {
    Job {
        number: u64,
        attempt: u32,
        is_line: bool,
        background: Background,
        timeout: Option<Duration>,
    },
    Trial {
        number: u64,
    },
    Build {
        directory: PathBuf,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProgramRequest {
    pub kind: ProgramKind,
    pub command: CommandLine,
    /// Goes on top of the command's own.
    pub environment: Environment,
    pub cores: Vec<usize>,
    /// The directory of the MPS daemon that it is meant to be a client of.
    pub mps: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum FromProgramRunner {
    /// One of several iterations is over: the timeout starts again.
    Alive,
    /// The program has run for longer than its timeout.
    Overdue,
    Warning(String),
    Done(Done),
}

/// Answers an errand once every process of it has ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Done {
    pub measurement: Measurement,
    /// It ended as it would have, had Slurm or the terminal signalled it.
    pub may_be_interruption: bool,
    /// The end of its standard error, if it failed.
    pub last_output: String,
    /// The MPS server met a fatal fault meanwhile, or would not let a client go.
    pub server_faulted: bool,
    pub never_attached: bool,
    /// What a build step left in its directory.
    pub bytes_built: u64,
    /// Why no configuration can be judged as the spec is written.
    pub bad_spec: Option<String>,
}

impl Done {
    pub fn new(measurement: Measurement) -> Self {
        Self {
            measurement,
            may_be_interruption: false,
            last_output: String::new(),
            server_faulted: false,
            never_attached: false,
            bytes_built: 0,
            bad_spec: None,
        }
    }
}

pub fn missing_directory(directory: &Path) -> String {
    format!(
        "the working directory {} does not exist on this node; start from a directory that all \
         nodes share",
        directory.display()
    )
}

//! The messages between the driver and an agent.
//!
//! The agent says `Hello` and is briefed. It fetches the data files that it lacks, and says
//! `Ready` or `Unable`. Tasks and reports then flow until the driver says `Stop`. An agent whose
//! link broke connects again with the same `instance`, drops the tasks that it held, and goes
//! through the same steps.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::gpu::SlotRequest;
use crate::spec::{BackendKind, Spec};
use crate::task::{BuiltTrial, Capacity, GpuNeed, Report, Task, TaskId};

/// The first message on a link.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub node: String,
    /// The ranks of the driver's own step that this agent speaks for; none if it came from elsewhere.
    pub ranks: Vec<u32>,
    /// Random, and the same each time that one process connects.
    pub instance: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Workload {
    Tuning { spec: Arc<Spec>, stage: Stage },
    Batch(BatchKind),
}

impl Workload {
    /// Kernels have checks of their own, by their language.
    pub fn gpu_need(&self) -> GpuNeed {
        match self {
            Self::Batch(batch) => batch.gpu_need,
            Self::Tuning { spec, stage: Stage::Measure } if spec.requires_gpu() => {
                GpuNeed::Required
            }
            Self::Tuning { spec, stage: Stage::Measure }
                if spec.backend == BackendKind::Command && spec.command_gpus() > 0 =>
            {
                GpuNeed::Preferred
            }
            Self::Tuning { .. } => GpuNeed::None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Only fill the cache: no device is looked for, and the agent offers no slots.
    CompileOnly,
    Measure,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BatchKind {
    /// Where the jobs run.
    pub directory: PathBuf,
    /// The run's directory. A job's logs are `logs/NUMBER.out` and `logs/NUMBER.err` in it.
    pub output: PathBuf,
    /// The name of a file that the driver made in `output`. An agent that sees it writes logs
    /// there itself; any other sends them.
    pub marker: String,
    pub gpu_need: GpuNeed,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunSetup {
    /// Random, and the same for all that one driver process briefs.
    pub run: u64,
    pub workload: Workload,
    pub slots: SlotRequest,
    /// With none, each node uses its user's default.
    pub cache_dir: Option<PathBuf>,
    pub cache_bytes: u64,
    /// Seconds since the driver started, from which the agent sets its clock.
    pub clock: f64,
    /// Seconds for which an agent tries to reach the driver again before it exits.
    pub rejoin: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogStream {
    Stdout,
    Stderr,
}

impl LogStream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// Within the run's directory.
    pub const DIRECTORY: &str = "logs";

    /// Within `DIRECTORY`.
    pub fn file_name(self, job: u64) -> String {
        match self {
            Self::Stdout => format!("{job}.out"),
            Self::Stderr => format!("{job}.err"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum LogMessage {
    /// An attempt has started, and the parts that follow are its.
    Begin,
    Part {
        stream: LogStream,
        offset: u64,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
        /// Names a log that was left on the node when an earlier link broke.
        recovered: Option<u32>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ToAgent {
    RunSetup(Box<RunSetup>),
    /// Answers `Fetch`.
    FilePart {
        file: usize,
        offset: u64,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// Use only the first so many slots. It never shrinks, and starts at none.
    Allow(u32),
    /// To be built, and started, in this order as far as their placements allow.
    Assign(Vec<Task>),
    /// A trial whose binary another node built.
    AssignBuilt {
        task: Task,
        #[serde(with = "serde_bytes")]
        binary: Vec<u8>,
    },
    /// Answers `BuiltTrials`. The driver has taken over those to `forget`, and expects no more of them.
    Decisions {
        measure: Vec<TaskId>,
        forget: Vec<TaskId>,
    },
    /// Give back those of these that have not begun to compile or run.
    Recall(Vec<TaskId>),
    /// Start nothing more in these slots, and give back what only they may run.
    Retire(Vec<u32>),
    /// Start nothing more; give back all but what is running in a slot, and let that finish.
    Drain,
    /// End everything, clean up and exit.
    Stop,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToDriver {
    /// Asks for the next part, of at most 1 MiB, of one of the spec's data files.
    Fetch {
        file: usize,
        offset: u64,
    },
    Ready(Capacity),
    /// This node cannot do the work, and why. The agent then waits for `Stop`.
    Unable(String),
    /// No configuration can be judged as the spec is written, for instance because its arguments
    /// do not fit the kernel or its reference fails. This ends the run.
    BadSpec(String),
    BuiltTrials(Vec<BuiltTrial>),
    Finished(Vec<Report>),
    /// Not done, through no fault of their own.
    Returned(Vec<TaskId>),
    /// These slots no longer work, and why. Their tasks are returned.
    SlotsLost {
        slots: Vec<u32>,
        reason: String,
    },
    /// Sent before the job's report, and also after `Stop`.
    Log {
        job: u64,
        message: LogMessage,
    },
    Warning(String),
    /// Files that a kernel's builds have read in place. Sent before the reports of those builds.
    FilesRead(Vec<PathBuf>),
    /// It was signalled: it drains, takes nothing more, and then closes the link.
    Leaving,
}

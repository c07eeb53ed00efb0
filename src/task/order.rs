//! What the driver asks of an agent.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Target;
use crate::spec::{Background, CommandLine, Config};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId(pub u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub work: Work,
    pub placement: Placement,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// Build it if need be, verify it and time it.
    Trial(Trial),
    /// Only build it, into the cache. With `ship`, the report carries the binary.
    Build {
        trial: Trial,
        target: Target,
        sm_count: Option<u32>,
        ship: bool,
    },
    Job(Box<SubJob>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// What a command sees as `KTUNE_TASK`.
    pub number: u64,
    pub config: Config,
    /// Which of the spec's problem sizes.
    pub size: usize,
    pub effort: Effort,
    pub baseline: Option<Baseline>,
}

/// The configuration whose outputs a trial's are compared with, where the spec has no reference.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub config: Config,
    /// A vote has confirmed its outputs. Until then a trial that differs may be the right one, so
    /// it is timed too.
    pub is_confirmed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Effort {
    /// Enough to rank it. The measurement of an identical binary and launch will do.
    Screen {
        /// Whether slower is worse, so that sampling may stop once it cannot reach the best.
        may_cut_short: bool,
        /// The best time so far, in ms.
        best_time: Option<f64>,
    },
    /// A finalist's round or a calibration: always measured afresh, with more samples.
    Careful,
    /// One launch, only to compare the outputs with the baseline's.
    Check,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SubJob {
    /// What it sees as `KTUNE_TASK`, and the name of its logs.
    pub number: u64,
    /// From 1.
    pub attempt: u32,
    pub command: CommandLine,
    /// The command is a line of a job list, as `/bin/sh -c LINE`. The node chooses the shell.
    pub is_line: bool,
    pub background: Background,
    /// 1 takes a slot, 0 takes a core and sees no GPU, and more take that many whole GPUs.
    pub gpus: u32,
    pub timeout: Option<Duration>,
}

/// Where on its agent a task may run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// Positions in the agent's slots; empty allows any.
    pub slots: Vec<u32>,
    pub isolation: Isolation,
    /// After the build, the agent asks the driver whether to measure the trial.
    pub check_duplicates: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Isolation {
    /// Beside whatever the device's other slots run.
    #[default]
    Shared,
    /// On the slot's share, with the device's other slots idle.
    AloneOnShare,
    /// On the whole device, with its other slots idle.
    WholeDevice,
}

//! Tasks, the resources that they need, and their results.

mod amounts;
mod assignment;
mod capacity;
mod command;
mod digest;
mod files;
mod ledger;
mod precision;
mod programs;
mod result;
mod time_model;
mod usage;
mod work;

pub use amounts::{Amounts, WHOLE_GPU};
pub use assignment::{Goal, Isolation, Needs, Payload, Task, TaskId, Timing, TrialLimits};
pub use capacity::{Capacity, DeviceClass, GpuInfo, GpuNeed, NO_GPU, Sharing, SlotInfo};
pub use command::{Background, CommandLine};
pub use digest::Digest;
pub use files::{Binary, DataFile, Target};
pub use ledger::{Ledger, MOST_SHARES};
pub use precision::{CONFIRMATION, LONG_LAUNCH, RESOLUTION};
pub use programs::{DEFAULT_GRACE, MOST_LOG_FILES, Margins, ProgramOptions, Saving, TimeLimits};
pub use result::{BuiltTrial, Measurement, Outcome, Readings, Report, Span, StartedTask, Timeline};
pub use time_model::TimeModel;
pub use usage::{ResourceRequest, ResourceUsage};
pub use work::{Baseline, Config, Effort, SubJob, Trial, Work};

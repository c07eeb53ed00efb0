//! Units of work, the places that they run in, and what comes of them.

mod binary;
mod capacity;
mod order;
mod result;
mod time_model;

pub use binary::{Binary, Target};
pub use capacity::{Capacity, DeviceClass, GpuNeed, NO_GPU, Sharing, SlotInfo};
pub use order::{Baseline, Effort, Isolation, Placement, SubJob, Task, TaskId, Trial, Work};
pub use result::{BuiltTrial, Measurement, Outcome, Readings, Report, Span, Timeline};
pub use time_model::TimeModel;

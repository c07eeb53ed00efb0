//! Finding GPUs, planning slots, MPS daemons and `doctor`.

mod daemons;
mod doctor;
pub mod driver;
mod missing;
mod plan;

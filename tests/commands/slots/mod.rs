//! Finding GPUs, planning slots, MPS daemons and `doctor`.

mod daemons;
mod doctor;
mod driver;
mod example;
mod plan;

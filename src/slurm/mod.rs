//! What Slurm gave us, and how to talk to it.

mod allocation;
mod client;
mod hostlist;
pub mod rendezvous;

pub use allocation::{AllocationError, Job, Place, Step};
pub use client::{end_time, step_command};

//! What Slurm gave us, and how to talk to it.

mod allocation;
mod client;
mod hostlist;
pub mod rendezvous;
pub mod script;

pub use allocation::{AllocationError, Job, Place, Step};
pub use client::{NodeSize, end_time, node_sizes, step_command, submit, terminate_step};

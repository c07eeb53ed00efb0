//! What Slurm gave us, and how to talk to it.
//!
//! `allocation` reads the job from the environment, with `hostlist`. `client` runs Slurm's
//! commands, `script` writes a job for `sbatch`, and `environment` keeps one job's variables from
//! the next. `rendezvous` gets rank 0's address to the other ranks, and `signals` hears the end
//! coming.

mod allocation;
mod client;
mod environment;
mod hostlist;
pub mod rendezvous;
pub mod sbatch;
pub mod script;
mod signals;

pub use allocation::{AllocationError, Job, Place, Step};
pub use client::{NodeSize, end_time, node_sizes, step_command, terminate_step};
pub use signals::{Notice, Signals, signals_descendants};

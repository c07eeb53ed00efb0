//! Tunes GPU kernels and runs batches of GPU jobs on Slurm clusters.
//!
//! The product is the `ktune-slurm` command; `docs/architecture.md` describes the modules.

pub mod agent;
pub mod backend;
pub mod cli;
pub mod doctor;
pub mod driver;
pub mod expr;
pub mod gpu;
pub mod journal;
pub mod launch;
pub mod protocol;
pub mod recording;
pub mod report;
pub mod search;
pub mod slurm;
pub mod space;
pub mod spec;
pub mod task;
pub mod worker;

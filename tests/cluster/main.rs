//! Tests on a real, throw-away Slurm cluster.

#[path = "../support/mod.rs"]
mod support;

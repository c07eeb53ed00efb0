//! Tests on a real, throw-away Slurm cluster.

#[path = "../support/mod.rs"]
mod support;
#[path = "../support/workload.rs"]
mod workload;

mod faults;
mod lab;
mod meeting;
mod shapes;
mod sharing;
mod stopping;
mod submitting;

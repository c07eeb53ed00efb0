//! Runs the commands in the manual, and follows its links.

#[path = "../cluster/lab.rs"]
#[allow(dead_code)]
mod lab;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/workload.rs"]
mod workload;

mod commands;
mod exempt;
mod links;
mod pages;

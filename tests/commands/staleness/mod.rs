//! Which results are reused after files have changed, and which runs share a directory.

mod builds;
mod directories;
mod jobs;
mod programs;

use std::fs::File;
use std::time::SystemTime;

use crate::support::{Finished, Sandbox};

/// The end of a spec whose command prints `rate=N`.
const RATE: &str = "metrics: {rate: {regex: 'rate=([0-9]+)'}}\nobjective: {maximize: rate}\n";

/// `evaluated` and `reused`.
#[track_caller]
fn counts(run: &Finished) -> (u64, u64) {
    let tally = run.json();
    (tally["evaluated"].as_u64().unwrap(), tally["reused"].as_u64().unwrap())
}

#[track_caller]
fn best(run: &Finished) -> f64 {
    run.json()["best"]["objective"].as_f64().unwrap()
}

fn touch(sandbox: &Sandbox, name: &str) {
    File::open(sandbox.path(name)).unwrap().set_modified(SystemTime::now()).unwrap();
}

/// Leaves the run in `run/` as release 0.1.0 wrote it, with no record of any file.
fn drop_surveys(sandbox: &Sandbox) {
    let path = sandbox.path("run/journal.jsonl");
    let modified = path.metadata().unwrap().modified().unwrap();
    let journal = sandbox.read("run/journal.jsonl");
    let lines = journal.split_inclusive('\n').filter(|line| !line.starts_with("{\"survey\""));
    sandbox.write("run/journal.jsonl", lines.collect::<String>());
    File::open(path).unwrap().set_modified(modified).unwrap();
}

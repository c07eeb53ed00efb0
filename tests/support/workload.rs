//! Numbered tasks that note where they start and then wait at a gate, so that a test can act
//! while a run is in a known state.

// Each test crate uses a different part of this module.
#![allow(dead_code)]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::{Finished, Sandbox, wait_until};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// A host kernel with one binary.
    Tuning,
    Batch,
}

pub const KINDS: [Kind; 2] = [Kind::Tuning, Kind::Batch];

const KERNEL: &str = r#"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

void step(int task, int held) {
    int log = open(DIRECTORY "/started", O_WRONLY | O_APPEND);
    dprintf(log, "%d %s\n", task, getenv("SLURMD_NODENAME"));
    close(log);
    int gate = open(DIRECTORY "/gate", O_RDONLY);
    if (held) flock(gate, LOCK_SH);
    close(gate);
    usleep(PAUSE);
}
"#;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Start {
    pub task: usize,
    pub node: String,
    /// With the MPS percentage after it, if there is one. Empty for a kernel.
    pub gpu: String,
}

pub struct Workload {
    pub directory: PathBuf,
    kind: Kind,
    tasks: usize,
    free: usize,
    gate: File,
}

impl Workload {
    /// The first `free` tasks pass the gate even while it is shut.
    pub fn new(sandbox: &Sandbox, kind: Kind, tasks: usize, free: usize) -> Self {
        let builder = tempfile::Builder::new().prefix("work").tempdir_in(sandbox.root());
        let directory = builder.unwrap().keep();
        let gate = File::create(directory.join("gate")).unwrap();
        gate.lock().unwrap();
        File::create(directory.join("started")).unwrap();
        Self { directory, kind, tasks, free, gate }.pausing(0)
    }

    /// Makes each task last this many milliseconds.
    pub fn pausing(self, milliseconds: u32) -> Self {
        let Self { directory, tasks, free, .. } = &self;
        let write = |name: &str, text: String| fs::write(directory.join(name), text).unwrap();
        let at = directory.display();
        let pause = milliseconds * 1000;
        write("step.c", format!("#define DIRECTORY \"{at}\"\n#define PAUSE {pause}\n{KERNEL}"));
        let spec = format!(
            "kernel: {{name: step, file: step.c}}
parameters:
  number: range({tasks})
arguments:
  - {{name: task, type: i32, value: number}}
  - {{name: held, type: i32, value: 1 if number >= {free} else 0}}
strategy: {{name: brute_force}}
iterations: 1
timeout: 10m
"
        );
        write("spec.yaml", spec);
        let jobs = (0..*tasks).map(|task| {
            let place = "$SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
            let wait = if task >= *free { format!("flock -s {at}/gate") } else { String::new() };
            let seconds = f64::from(milliseconds) / 1000.0;
            format!("echo {task} {place} >>{at}/started; {wait} sleep {seconds}\n")
        });
        write("jobs.txt", jobs.collect());
        self
    }

    /// What follows `ktune-slurm`.
    pub fn arguments(&self) -> String {
        let at = self.directory.display();
        let command = match self.kind {
            Kind::Tuning => format!("python-free {at}/spec.yaml --finalists 0"),
            Kind::Batch => format!("run {at}/jobs.txt"),
        };
        format!("{command} --output {at}/out --scheduler eager --json")
    }

    pub fn open_gate(&self) {
        self.gate.unlock().unwrap();
    }

    /// A kernel's warm-up does not show as a start of its own.
    pub fn starts(&self) -> Vec<Start> {
        let log = fs::read_to_string(self.directory.join("started")).unwrap();
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let starts = lines.map(|line| {
            let words: Vec<_> = line.split_whitespace().collect();
            let node = words.get(1).unwrap_or(&"").to_string();
            let gpu = words.get(2..).unwrap_or(&[]).join(" ");
            Start { task: words[0].parse().unwrap(), node, gpu }
        });
        let mut starts: Vec<_> = starts.collect();
        starts.sort();
        if self.kind == Kind::Tuning {
            starts.dedup();
        }
        starts
    }

    /// The starts of tasks that have to wait for the gate.
    pub fn held(&self) -> Vec<Start> {
        self.starts().into_iter().filter(|start| start.task >= self.free).collect()
    }

    pub fn held_nodes(&self) -> BTreeSet<String> {
        self.held().into_iter().map(|start| start.node).collect()
    }

    /// The journal's whole records of one kind.
    pub fn records(&self, kind: &str) -> Vec<Value> {
        let journal = fs::read(self.directory.join("out/journal.jsonl")).unwrap_or_default();
        let lines = journal.split(|&byte| byte == b'\n');
        lines
            .filter_map(|line| serde_json::from_slice::<Value>(line).ok()?.get(kind).cloned())
            .collect()
    }

    /// The node of each agent that `joined`, or was `lost`, once for each time.
    pub fn agents(&self, change: &str) -> Vec<String> {
        let events = self.records("agent").into_iter();
        let events = events.filter(|event| event["change"].get(change).is_some());
        let mut nodes: Vec<_> = events.map(|e| e["node"].as_str().unwrap().to_string()).collect();
        nodes.sort();
        nodes
    }

    /// The number of the task of each result.
    pub fn finished(&self) -> Vec<usize> {
        let results = self.records("result").into_iter();
        let numbers = results.filter(|result| result.get("purpose").is_none()).map(|result| {
            assert_eq!(result["outcome"], "ok", "{result}");
            let number =
                result["job"]["number"].as_u64().or(result["parameters"]["number"].as_u64());
            number.unwrap() as usize
        });
        let mut numbers: Vec<_> = numbers.collect();
        numbers.sort();
        numbers
    }

    #[track_caller]
    pub fn assert_one_result_each(&self) {
        assert_eq!(self.finished(), Vec::from_iter(0..self.tasks), "{:?}", self.kind);
    }

    /// For a run that nothing disturbed.
    #[track_caller]
    pub fn assert_each_ran_once(&self) {
        self.assert_one_result_each();
        let started: Vec<_> = self.starts().iter().map(|start| start.task).collect();
        assert_eq!(started, Vec::from_iter(0..self.tasks), "{:?}", self.kind);
    }
}

/// A command in the background. If the test fails, it is ended and its output shown.
pub struct Background {
    child: Child,
    logs: tempfile::TempDir,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let logs = tempfile::tempdir().unwrap();
        let log = |name| File::create(logs.path().join(name)).unwrap();
        let child = command.stdout(log("out")).stderr(log("err")).process_group(0).spawn().unwrap();
        Self { child, logs }
    }

    pub fn stderr(&self) -> String {
        self.log("err")
    }

    pub fn signal(&self, signal: Signal) {
        send(self.child.id(), signal);
    }

    /// Fails at once if the command ends first.
    #[track_caller]
    pub fn runs_until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        wait_until(what, || {
            let ended = self.child.try_wait().unwrap();
            let holds = condition();
            assert!(holds || ended.is_none(), "it ended with {ended:?} before {what}");
            holds
        });
    }

    /// Waits for a whole line on stderr that holds the text, and gives the rest of it.
    #[track_caller]
    pub fn line_after(&mut self, text: &str) -> String {
        let path = self.logs.path().join("err");
        let rest = || {
            let printed = fs::read_to_string(&path).unwrap();
            Some(printed.split_once(text)?.1.split_once('\n')?.0.to_string())
        };
        self.runs_until(text, || rest().is_some());
        rest().unwrap()
    }

    pub fn finish(mut self) -> Finished {
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        let code = self.child.wait().unwrap().code();
        Finished { code, stdout: self.log("out"), stderr: self.stderr() }
    }

    fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join(name)).unwrap()).into()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("stdout:\n{}\nstderr:\n{}", self.log("out"), self.stderr());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn send(pid: u32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid as i32), signal);
}

pub fn assert_no_process_is_left(sandbox: &Sandbox) {
    wait_until("no process is left", || sandbox.processes().is_empty());
}

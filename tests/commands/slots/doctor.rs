use std::process::Command;

use serde_json::Value;

use crate::support::mps::StandIn;
use crate::support::{Finished, Sandbox};

fn finding(command: &mut Command, code: i32, subject: &str) -> Value {
    let document = Finished::of(command).expect(code).json();
    let checks = document["checks"].as_array().unwrap();
    for check in checks {
        assert_eq!(check["status"] == "ok", check["cure"].is_null(), "{check}");
    }
    checks.iter().find(|check| check["subject"] == subject).unwrap().clone()
}

#[test]
fn a_machine_without_a_gpu_is_told_what_it_lacks() {
    let sandbox = Sandbox::new();
    let mps = StandIn::install(&sandbox);
    let driver = finding(&mut mps.command("", "doctor --json"), 0, "driver");
    assert_eq!(driver["status"], "missing");
    assert!(driver["finding"].as_str().unwrap().contains("libcuda.so.1"));
    let text = Finished::of(&mut mps.command("", "doctor")).expect(0).stdout;
    for subject in
        ["driver", "NVRTC", "host compiler", "OpenCL", "GPUs", "MPS", "cores", "Slurm", "cache"]
    {
        assert!(text.contains(subject), "{subject} is not in:\n{text}");
    }
}

#[test]
fn an_mps_daemon_is_really_tried() {
    let sandbox = Sandbox::new();
    let mps = StandIn::install(&sandbox);
    let mut command = mps.command("0", "doctor --json");
    assert_eq!(finding(&mut command, 0, "MPS")["status"], "ok");
    mps.misbehave("die-at-start");
    assert_eq!(finding(&mut command, 1, "MPS")["status"], "broken");
    assert!(mps.directories().is_empty());
}

#[test]
fn a_cache_that_cannot_be_written_is_a_fault() {
    let sandbox = Sandbox::new();
    sandbox.write("file", "");
    let mut command =
        StandIn::install(&sandbox).command("", "doctor --json --cache-dir file/cache");
    assert_eq!(finding(&mut command, 1, "cache")["status"], "broken");
}

#[test]
fn sharing_cannot_be_measured_without_a_gpu() {
    let sandbox = Sandbox::new();
    let mut command = StandIn::install(&sandbox).command("0", "doctor --sharing");
    Finished::of(&mut command).expect(1).says("no working NVIDIA driver");
}

use std::process::Command;

use serde_json::Value;

use super::driver;
use super::plan::STEP;
use crate::support::mps::StandIn;
use crate::support::{Finished, Sandbox, skip};

fn doctor(sandbox: &Sandbox, mps: &StandIn, gpus: &str, options: &str) -> Command {
    let mut command = mps.command(gpus, &format!("doctor {options}"));
    // With no configuration at all, srun would search the network for one.
    command.env("SLURM_CONF", sandbox.write("slurm.conf", ""));
    command
}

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
    let driver = finding(&mut doctor(&sandbox, &mps, "", "--json"), 0, "driver");
    assert_eq!(driver["status"], "missing");
    assert!(driver["finding"].as_str().unwrap().contains("libcuda.so.1"));
    let text = Finished::of(&mut doctor(&sandbox, &mps, "", "")).expect(0).stdout;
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
    let mut command = doctor(&sandbox, &mps, "0", "--json");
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
        doctor(&sandbox, &StandIn::install(&sandbox), "", "--json --cache-dir file/cache");
    assert_eq!(finding(&mut command, 1, "cache")["status"], "broken");
}

#[test]
fn a_step_needs_sbcast_but_no_srun() {
    let sandbox = Sandbox::new();
    let mut command = doctor(&sandbox, &StandIn::install(&sandbox), "", "--json");
    command.envs(STEP).env("PATH", sandbox.root());
    let without = finding(&mut command, 0, "Slurm");
    assert_eq!(without["finding"], "sbcast is not in PATH; in step 7.0, of 2 task(s)");
    std::os::unix::fs::symlink("/bin/true", sandbox.path("sbcast")).unwrap();
    assert_eq!(finding(&mut command, 0, "Slurm")["status"], "ok");
}

#[test]
fn sharing_cannot_be_measured_without_a_gpu() {
    let sandbox = Sandbox::new();
    let mut command = doctor(&sandbox, &StandIn::install(&sandbox), "0", "--sharing");
    Finished::of(&mut command).expect(1).says("no working NVIDIA driver");
}

/// With the stand-in driver; none, after saying so, where NVRTC is missing.
fn with_driver(sandbox: &Sandbox, mps: &StandIn, options: &str) -> Option<Command> {
    if finding(&mut doctor(sandbox, mps, "", "--json"), 0, "NVRTC")["status"] != "ok" {
        skip("NVRTC is missing");
        return None;
    }
    let mut command = doctor(sandbox, mps, "1", options);
    command.env("LD_LIBRARY_PATH", driver::install(sandbox));
    // NVIDIA's OpenCL must not meet the stand-in.
    command.env("OCL_ICD_VENDORS", sandbox.path("driver"));
    Some(command)
}

#[test]
fn a_client_that_silently_misses_the_daemon_is_noticed() {
    let sandbox = Sandbox::new();
    let mps = StandIn::install(&sandbox);
    let Some(mut command) = with_driver(&sandbox, &mps, "") else { return };
    Finished::of(&mut command).expect(0).says("a client of a private daemon ran a kernel");
    Finished::of(command.env("STAND_IN_IGNORES_MPS", "1")).expect(1).says("did not attach");
}

#[test]
fn modes_that_the_driver_lacks_are_named_and_the_rest_are_measured() {
    let sandbox = Sandbox::new();
    let mps = StandIn::install(&sandbox);
    let Some(mut command) = with_driver(&sandbox, &mps, "--sharing --json") else { return };
    let study = Finished::of(&mut command).expect(1).says("green contexts need").json();
    for row in study["rows"].as_array().unwrap() {
        let green = row["mode"].as_str().unwrap().contains("green");
        assert_eq!(
            (row["error"].is_string(), row["slowdown"].is_number()),
            (green, !green),
            "{row}"
        );
    }
    assert!(mps.directories().is_empty());
    assert_eq!(sandbox.processes(), [0; 0]);
}

//! Timeouts and faults under MPS, against the stand-in control program.

use serde_json::json;

use super::*;
use crate::support::mps::StandIn;

const RUN: &str = "--mps-share 50 run jobs --output out --json --scheduler eager";

fn runs_of(sandbox: &Sandbox, job: &str) -> usize {
    sandbox.read("runs").lines().filter(|line| *line == job).count()
}

#[test]
fn a_client_is_released_before_it_is_killed_and_its_neighbour_runs_on() {
    let sandbox = Sandbox::new();
    let mps = StandIn::install(&sandbox);
    let hung = "sleep 600 & echo $! >client; wait #ktune timeout=2s";
    let neighbour = until("[ -s client ] && ! kill -0 $(cat client)");
    sandbox.write("jobs", format!("{hung}\necho neighbour >>runs; echo $$ >spared; {neighbour}\n"));
    let summary = Finished::of(&mut mps.command("0", RUN)).expect(1).json();
    assert_eq!(summary["outcomes"], json!({"ok": 1, "timed_out": 1}));
    let was_released = |file: &str| {
        let ending = format!(" {} alive", sandbox.read(file).trim());
        mps.told("terminate_client").iter().any(|said| said.ends_with(&ending))
    };
    assert!(was_released("client") && !was_released("spared"), "{:?}", mps.log());
    assert_eq!((runs_of(&sandbox, "neighbour"), mps.told("start").len()), (1, 1));
}

#[test]
fn a_server_that_will_not_release_a_client_is_restarted() {
    let sandbox = Sandbox::new();
    let mps = StandIn::install(&sandbox);
    mps.misbehave("refuse-terminate");
    sandbox.write("jobs", "sleep 600 #ktune timeout=1s\ntrue\n");
    let summary = Finished::of(&mut mps.command("0", &RUN.replace("50", "100"))).expect(1).json();
    assert_eq!(summary["outcomes"], json!({"ok": 1, "timed_out": 1}));
    assert_eq!(mps.told("start").len(), 2);
    assert!(mps.directories().is_empty() && sandbox.processes().is_empty());
}

#[test]
fn after_a_fault_only_the_job_that_faults_alone_is_blamed() {
    let sandbox = Sandbox::new();
    let mps = StandIn::install(&sandbox);
    // The first time, the neighbour fails of the fault before the culprit has exited.
    let culprit = format!(
        "echo culprit >>runs; {}; nvidia-cuda-mps-control --fault; \
         [ -e faulted ] || {{ : >faulted; sleep 600; }}; exit 1",
        until("grep -q neighbour runs")
    );
    let neighbour = format!(
        "[ -e faulted ] && again=0; echo neighbour >>runs; {}; exit ${{again:-1}}",
        until("[ -e faulted ]")
    );
    sandbox.write("jobs", format!("{culprit}\n{neighbour}\n"));
    let summary = Finished::of(&mut mps.command("0", RUN)).expect(1).json();
    assert_eq!(summary["outcomes"], json!({"ok": 1, "failed": 1}));
    assert!(failures(&sandbox)[0].to_string().contains("culprit"));
    assert_eq!([runs_of(&sandbox, "culprit"), runs_of(&sandbox, "neighbour")], [2, 2]);
}

#[test]
fn jobs_that_merely_fail_are_not_run_again() {
    let sandbox = Sandbox::new();
    let mps = StandIn::install(&sandbox);
    let line = format!("echo job >>runs; {}; exit 1\n", until("[ $(wc -l <runs) -ge 2 ]"));
    sandbox.write("jobs", line.repeat(2));
    Finished::of(&mut mps.command("0", RUN)).expect(1);
    assert_eq!((runs_of(&sandbox, "job"), mps.told("start").len()), (2, 1));
}

#[test]
fn the_neighbour_of_a_trial_that_hangs_is_measured_again() {
    let sandbox = Sandbox::new();
    let mps = StandIn::install(&sandbox);
    // Beside the hung one, the neighbour never finishes either.
    let script =
        "echo $1 >>runs; if [ $1 = hung ] || [ $(grep -c $1 runs) = 1 ]; then sleep 600; fi";
    sandbox.write("program.sh", script);
    let spec = "command: [sh, program.sh, '{x}']\nparameters: {x: [hung, neighbour]}\ntimeout: 2s";
    sandbox.write("spec.yaml", spec);
    let tune = "--mps-share 50 python-free spec.yaml --output out --json --finalists 0";
    let summary = Finished::of(&mut mps.command("0", tune)).expect(0).json();
    assert_eq!(summary["outcomes"], json!({"ok": 1, "timed_out": 1}));
    assert_eq!(summary["best"]["parameters"]["x"], "neighbour");
}

#[test]
fn a_job_that_loses_the_way_to_its_server_earns_a_warning() {
    let sandbox = Sandbox::new();
    let mps = StandIn::install(&sandbox);
    let has_looked = until("grep -q get_client_list mps-stand-in/log");
    sandbox.write("wait.sh", format!("{has_looked}; sleep 0.3"));
    sandbox.write("jobs", "exec env -u CUDA_MPS_PIPE_DIRECTORY sh wait.sh");
    Finished::of(&mut mps.command("0", RUN)).expect(0).says("never among the server's clients");
}

#[test]
fn a_daemon_that_dies_is_replaced_before_the_next_job() {
    let sandbox = Sandbox::new();
    let mps = StandIn::install(&sandbox);
    let daemon = "$(cat $CUDA_MPS_PIPE_DIRECTORY/nvidia-cuda-mps-control.pid)";
    let first = format!("[ -e killed ] || {{ : >killed; kill -9 {daemon}; sleep 0.3; }}");
    sandbox.write("jobs", format!("{first}\nkill -0 {daemon}\n"));
    Finished::of(&mut mps.command("0", &RUN.replace("50", "100"))).expect(0);
    assert_eq!(mps.told("start").len(), 2);
}

//! The time for which a whole run is suspended is no program's time.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

/// Suspends the run while its program waits. Gives how long the run was not suspended, in ms.
fn run_suspended(sandbox: &Sandbox, arguments: &str, pause: Duration) -> f64 {
    let script = format!("echo >>calls; : >running; {}", until("[ -e resumed ]"));
    sandbox.write("program.sh", script);
    let began = Instant::now();
    let run = start(sandbox, &mut sandbox.command(arguments), "running");
    let send = |signal| {
        for pid in sandbox.processes() {
            let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
        }
    };
    send(Signal::SIGSTOP);
    std::thread::sleep(pause);
    send(Signal::SIGCONT);
    sandbox.write("resumed", "");
    finish(run).expect(0);
    (began.elapsed() - pause).as_secs_f64() * 1e3
}

#[test]
fn a_suspension_counts_neither_as_a_jobs_time_nor_against_its_timeout() {
    let sandbox = Sandbox::new();
    let run = "run --timeout 4s --output out -- sh program.sh";
    let awake = run_suspended(&sandbox, run, Duration::from_millis(4500));
    assert!(sandbox.export("out")[0]["time"].as_f64().unwrap() <= awake);
    assert_eq!(sandbox.read("calls"), "\n");
}

#[test]
fn a_command_that_was_suspended_however_briefly_is_timed_again() {
    let sandbox = Sandbox::new();
    sandbox.write("spec.yaml", "command: [sh, program.sh]\nparameters: {x: [1]}");
    run_suspended(&sandbox, "tune spec.yaml --output out", Duration::from_millis(50));
    assert_eq!(sandbox.read("calls"), "\n\n");
    assert_eq!(sandbox.export("out")[0]["samples"].as_array().unwrap().len(), 1);
}

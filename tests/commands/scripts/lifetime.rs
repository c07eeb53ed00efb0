//! How a script starts, ends, dies and resumes.

use std::fs::{self, File};
use std::process::Command;

use nix::sys::signal::Signal;

use super::under_us;
use crate::support::python::{script, with_numpy};
use crate::support::{Finished, Sandbox};
use crate::workload::{Background, assert_no_process_is_left, send};

#[test]
fn a_scripts_input_output_exception_and_exit_code_are_as_under_plain_python() {
    let sandbox = Sandbox::new();
    sandbox.write("site/sitecustomize.py", "import builtins; builtins.FROM_SITE = 5");
    sandbox.write(
        "s.py",
        "import sys\nprint(__name__, sys.argv, sys.path[0], input(), FROM_SITE)\n\
         sys.exit(7) if '--json' in sys.argv else 1 / 0\n",
    );
    for arguments in ["s.py --json -o x", "-u s.py", "-m s -v"] {
        let input = || File::open(sandbox.write("input", "typed\n")).unwrap();
        let ours =
            Finished::of(under_us(&sandbox, &sandbox.path("site"), arguments).stdin(input()));
        let mut plain = Command::new("python3");
        plain.args(arguments.split(' ')).current_dir(sandbox.root()).stdin(input());
        let plain = Finished::of(plain.env("PYTHONPATH", sandbox.path("site"))).says("typed 5");
        assert_eq!((ours.code, ours.stdout, ours.stderr), (plain.code, plain.stdout, plain.stderr));
    }
    sandbox.run("python --python absent s.py").expect(2).says("cannot start absent");
}

#[test]
fn ctrl_c_inside_the_package_prints_no_traceback_and_in_the_script_does() {
    let sandbox = Sandbox::new();
    let start = "import signal\nfrom ktune import client\n\
                 signal.signal(signal.SIGINT, signal.default_int_handler)\n\
                 class Slow:\n    def __repr__(self): signal.raise_signal(signal.SIGINT)\n";
    for (call, has_traceback) in [("client.digest(Slow())", false), ("repr(Slow())", true)] {
        sandbox.write("s.py", format!("{start}{call}"));
        let said = sandbox.run("python s.py").expect(130).stderr;
        let parts = ["Traceback", "again to resume"].map(|part| said.contains(part));
        assert_eq!(parts, [has_traceback, !has_traceback], "{said}");
    }
}

#[test]
fn an_unknown_triton_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("site/triton/__init__.py", "__version__ = '9.1.0'");
    let mut command = under_us(&sandbox, &sandbox.path("site"), "-c 'import triton; print(1)'");
    assert_eq!(Finished::of(&mut command).expect(0).says("Triton is version 9.1.0").stdout, "1\n");
}

#[test]
fn a_script_that_dies_leaves_nothing_running_and_resumes() {
    let Some(numpy) = with_numpy() else { return };
    let sandbox = Sandbox::new();
    let arguments = format!("--finalists 0 --scheduler eager {} 3 2", script("gated.py"));
    let launched = || fs::read_to_string(sandbox.path("launched")).unwrap_or_default();
    let evaluated = || {
        let status = sandbox.run("status --json");
        if status.stdout.is_empty() { 0 } else { status.json()["evaluated"].as_u64().unwrap() }
    };
    let mut run = Background::start(&mut under_us(&sandbox, &numpy, &arguments));
    run.runs_until("the last one is held", || launched().contains("0 2 ") && evaluated() > 0);
    let stored = sandbox.run("export").expect(0).json()[0]["parameters"]["value"].clone();
    send(sandbox.read("started").trim().parse().unwrap(), Signal::SIGKILL);
    run.finish().expect(137);
    assert_no_process_is_left(&sandbox);
    let names = fs::read_dir(sandbox.root()).unwrap().map(|entry| entry.unwrap().file_name());
    let left = names.filter(|name| name.to_str().unwrap().starts_with("ktune-s"));
    assert_eq!(left.count(), 0);

    sandbox.write("gate", "");
    sandbox.write("launched", "");
    let resumed = Finished::of(&mut under_us(&sandbox, &numpy, &arguments)).expect(0);
    assert_eq!(resumed.stdout, "[1.0, 2.0, 3.0]\n".repeat(2));
    assert!(!launched().contains(&format!("0 {stored} ")), "{}", launched());
}

#[test]
fn the_timeout_of_the_command_line_holds_for_every_call() {
    let Some(numpy) = with_numpy() else { return };
    let sandbox = Sandbox::new();
    let arguments = format!("--timeout 1s --finalists 0 {} 2 1", script("gated.py"));
    let finished = Finished::of(&mut under_us(&sandbox, &numpy, &arguments)).expect(0);
    assert_eq!(finished.says("had not finished after 1s").stdout, "[1.0, null]\n".repeat(2));
}

//! The server that spares Triton's workers their imports. These tests need neither Triton nor PyTorch.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::support::python::script;
use crate::support::{Finished, Sandbox, project_path, wait_until};
use crate::workload::{assert_no_process_is_left, send};

fn runner(sandbox: &Sandbox, ending: &str) -> Command {
    let mut command = Command::new("python3");
    command.current_dir(sandbox.root()).env("KTUNE_TEST_SANDBOX", sandbox.root());
    command.args([&script("forking.py"), ending]).env("PYTHONPATH", project_path("python"));
    command.env("KTUNE_SERIES_MARK", sandbox.root().file_name().unwrap()).env("OWN", ending);
    command.stdin(File::open(sandbox.write("input", "asked\n")).unwrap()).process_group(0);
    command
}

fn end_server(sandbox: &Sandbox) {
    wait_until("only the server is left", || sandbox.processes().len() == 1);
    send(sandbox.processes()[0], Signal::SIGKILL);
    assert_no_process_is_left(sandbox);
}

#[test]
fn a_copy_stands_in_for_its_runner_and_they_end_together() {
    let sandbox = Sandbox::new();
    for (ending, code) in [("0", Some(0)), ("7", Some(7)), ("crash", None)] {
        let said = Finished::of(&mut runner(&sandbox, ending));
        assert_eq!((said.stdout, said.code), (format!("asked {ending} True\n"), code));
    }
    let mut hanging = runner(&sandbox, "hang").stdout(Stdio::null()).spawn().unwrap();
    let copy = || fs::read_to_string(sandbox.path("copy")).unwrap_or_default();
    wait_until("the copy hangs", || copy().ends_with('\n'));
    hanging.kill().unwrap();
    hanging.wait().unwrap();
    end_server(&sandbox);
    assert_eq!(sandbox.read("prepared"), "x");
}

#[test]
fn a_copy_imports_from_a_directory_that_the_server_found_missing() {
    let sandbox = Sandbox::new();
    Finished::of(&mut runner(&sandbox, "0")).expect(0);
    sandbox.write("generated/late.py", "print('found', flush=True)");
    Finished::of(&mut runner(&sandbox, "import")).expect(0).says("found");
    end_server(&sandbox);
}

#[test]
fn a_runner_works_alone_if_the_server_cannot_import_and_the_next_starts_another() {
    let sandbox = Sandbox::new();
    sandbox.write("cannot-prepare", "");
    let said = || Finished::of(&mut runner(&sandbox, "0")).expect(0).stdout;
    assert_eq!(said(), "alone\n");
    assert_no_process_is_left(&sandbox);
    fs::remove_file(sandbox.path("cannot-prepare")).unwrap();
    assert_eq!(said(), "asked 0 True\n");
    end_server(&sandbox);
}

//! `ktune-slurm python`, and `import ktune`.

mod fork_server;
mod kernel_tuner;
mod lifetime;

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::python::script;
use crate::support::{Finished, Sandbox, binary, project_path};

fn under_us(sandbox: &Sandbox, packages: &Path, arguments: &str) -> Command {
    let mut command = sandbox.command(&format!("python {arguments}"));
    command.env("PYTHONPATH", packages).env("TMPDIR", sandbox.root());
    command
}

#[test]
fn the_package_tunes_and_runs_jobs_under_plain_python_and_under_us() {
    let expected = json!([
        {"rate": 3},
        [[3, 3.0], [4, 4.0]],
        [["echo one > made", "ok", 1], ["exit 4", "failed", 2]]
    ]);
    let sandbox = Sandbox::new();
    let mut plain = Command::new("python3");
    plain.arg(script("library.py")).current_dir(sandbox.root()).env("KTUNE_BIN", binary());
    plain.env("PYTHONPATH", project_path("python")).env("KTUNE_CACHE_DIR", sandbox.path("cache"));
    assert_eq!(Finished::of(&mut plain).expect(0).json(), expected);

    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run(&format!("python {}", script("library.py"))).expect(0).json(), expected);
}

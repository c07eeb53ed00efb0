//! The example that tunes a whole program.

use super::*;
use crate::support::{Finished, project_path, skip};

#[test]
fn the_starpu_example_tunes_a_real_program_by_the_rate_that_it_prints() {
    let example = std::fs::read_to_string(project_path("examples/starpu/spec.yaml")).unwrap();
    let example = example.replace("x86_64", std::env::consts::ARCH);
    let program = example.lines().find(|line| line.ends_with("/cholesky_implicit")).unwrap();
    if !std::path::Path::new(program.trim_start_matches([' ', '-'])).exists() {
        return skip("Debian's starpu-examples is not installed");
    }
    let sandbox = Sandbox::new();
    let small =
        "restrictions:\n  - scheduler in ['lws', 'dmda'] and calibrate < 2 and blocks < 16\n";
    sandbox.write("spec.yaml", example.replace("size: 1920", "size: 640") + small);
    let mut command = sandbox.command("tune spec.yaml --output run --json");
    let tally = Finished::of(command.env("STARPU_HOME", sandbox.root())).expect(0).json();
    assert_eq!(tally["outcomes"], serde_json::json!({"ok": 8}));
    let rates = sandbox.export("run").into_iter().map(|task| task["objective"].as_f64().unwrap());
    assert_eq!(tally["best"]["objective"].as_f64(), rates.reduce(f64::max));
    assert!(sandbox.read("run/report.html").contains("scheduler"));
}

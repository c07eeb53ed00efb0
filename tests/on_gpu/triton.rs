//! Triton scripts. With no GPU they run in Triton's interpreter, which needs NumPy below 2.3.

use std::process::Command;

use serde_json::json;

use crate::support::python::script;
use crate::support::{self, Finished, Sandbox, project_path};

/// Whether there is a GPU. None, after saying that the test is skipped, if nothing can run.
fn has_gpu() -> Option<bool> {
    let probe = "import torch, triton; print(torch.cuda.is_available())";
    let said = Finished::of(Command::new("python3").args(["-c", probe]));
    if said.code != Some(0) {
        support::announce_skip("python3 has no PyTorch, or no Triton");
        return None;
    }
    Some(said.stdout.trim() == "True")
}

/// Runs a script, all of whose calls must be served.
fn tune(sandbox: &Sandbox, name: &str, has_gpu: bool) -> Finished {
    let mut ours = sandbox.command(&format!("python {}", script(name)));
    ours.env("TRITON_CACHE_DIR", sandbox.path("triton"));
    ours.envs((!has_gpu).then_some(("TRITON_INTERPRET", "1")));
    let tuned = Finished::of(&mut ours).expect(0);
    assert!(!tuned.stderr.contains("Triton itself"), "{}", tuned.stderr);
    tuned
}

#[test]
fn bad_configurations_lose_hooks_work_and_plain_python_finds_the_winners() {
    let Some(has_gpu) = has_gpu() else { return };
    let sandbox = Sandbox::new();
    let tuned = tune(&sandbox, "triton_kernels.py", has_gpu);
    assert_eq!(tuned.json(), json!([0, [1, 2, 3], [true, true]]));
    if !has_gpu {
        return;
    }
    tuned.says("TRITON_CACHE_AUTOTUNING=1");
    let mut plain = Command::new("python3");
    plain.arg(script("triton_kernels.py")).current_dir(sandbox.root());
    plain.env("TRITON_CACHE_DIR", sandbox.path("triton")).env("TRITON_CACHE_AUTOTUNING", "1");
    plain.env("PYTHONPATH", project_path("python"));
    assert_eq!(Finished::of(&mut plain).expect(0).json(), json!([0, [1, 2, 3], [false, false]]));
}

#[test]
fn the_calls_of_a_script_share_one_import_of_pytorch_which_ends_with_the_script() {
    let Some(has_gpu) = has_gpu() else { return };
    let sandbox = Sandbox::new();
    let seen = tune(&sandbox, "triton_shapes.py", has_gpu).json();
    assert_eq!((&seen["imports"], &seen["calls"]), (&json!(1), &json!(["1024", "256", "512"])));
    assert_eq!(sandbox.processes(), [0_u32; 0]);
}

#[test]
fn the_mixture_of_experts_example_writes_its_winners() {
    if !crate::has_gpu() || has_gpu().is_none() {
        return;
    }
    let sandbox = Sandbox::new();
    let example = project_path("examples/triton-moe/tune.py");
    let mut ours =
        sandbox.command(&format!("python --max-evaluations 16 {} 8 512", example.display()));
    let winners =
        Finished::of(ours.env("TRITON_CACHE_DIR", sandbox.path("triton"))).expect(0).json();
    assert!(winners["8"]["ROWS"].is_u64() && winners["512"]["num_warps"].is_u64(), "{winners}");
    assert_eq!(sandbox.read("winners.json").parse::<serde_json::Value>().unwrap(), winners);
}

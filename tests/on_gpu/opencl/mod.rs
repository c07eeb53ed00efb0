//! OpenCL kernels on a real GPU.

use serde_json::{Value, json};

use crate::support::{Sandbox, announce_skip, project_path};

/// The model of the GPU that OpenCL lists, or none after saying that the test is skipped.
fn opencl_gpu(sandbox: &Sandbox) -> Option<Value> {
    let devices = sandbox.run("internal opencl-devices").expect(0).json();
    let gpu = devices.as_array().unwrap().iter().find(|device| device["is_gpu"] == true);
    if gpu.is_none() {
        announce_skip("OpenCL lists no GPU");
    }
    Some(gpu?["model"].clone())
}

#[test]
fn the_example_is_tuned_on_the_gpu() {
    let sandbox = Sandbox::new();
    let Some(model) = opencl_gpu(&sandbox) else { return };
    let mut command = sandbox.command("tune --output run --json");
    command.arg(project_path("examples/opencl-matmul/spec.yaml"));
    let summary = crate::support::Finished::of(&mut command).expect(0).json();
    assert_eq!(summary["outcomes"], json!({"ok": 24}));
    assert!(sandbox.read("run/journal.jsonl").contains(&format!("\"model\":{model}")));
}

#[test]
fn a_faulting_kernel_is_survived() {
    let sandbox = Sandbox::new();
    let Some(_) = opencl_gpu(&sandbox) else { return };
    sandbox.write("k.cl", "__kernel void k(__global int *out, long far) { out[x == 2 ? far : get_global_id(0)] = x; }");
    sandbox.write(
        "spec.yaml",
        "kernel: {name: k, file: k.cl}\nparameters: {x: [1, 2, 3], block_size_x: [32]}\nproblem_size: [32]\n\
         arguments: [{name: out, type: i32, size: 32, expected: x}, {name: far, type: i64, value: 2 ** 44}]\n",
    );
    let summary = sandbox.run("tune spec.yaml --finalists 0 --json").expect(0).json();
    assert_eq!(summary["outcomes"], json!({"ok": 2, "crashed": 1}));
}

#[test]
fn odd_options_work_whether_a_compiler_or_the_worker_builds() {
    let sandbox = Sandbox::new();
    let Some(_) = opencl_gpu(&sandbox) else { return };
    sandbox.write("my headers/two.h", "#define TWO 2\n");
    sandbox.write(
        "k.cl",
        "#include <two.h>\n#if x == 1\n#error not one\n#endif\n\
         __kernel void k(__global int *out) { out[get_global_id(0)] = (T)TWO; }",
    );
    sandbox.write(
        "spec.yaml",
        "kernel: {name: k, file: k.cl, options: [-I, my headers, -DT=unsigned int]}\n\
         parameters: {x: [1, 2], block_size_x: [32]}\nproblem_size: [32]\n\
         arguments: [{name: out, type: i32, size: 32, expected: 2}]\n",
    );
    // The agent sets this variable for a GPU in exclusive-process mode.
    for setting in [None, Some(("KTUNE_OPENCL_BUILD_IN_WORKER", "1"))] {
        let mut command = sandbox.command("tune spec.yaml --fresh --finalists 0 --json");
        let summary = crate::support::Finished::of(command.envs(setting)).expect(0).json();
        assert_eq!(summary["outcomes"], json!({"ok": 1, "compile_failed": 1}), "{setting:?}");
    }
}

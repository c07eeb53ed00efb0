use crate::support::{Sandbox, project_path, skip};

#[test]
fn the_training_examples_kernel_compiles() {
    let sandbox = Sandbox::new();
    let kernel = project_path("examples/mps-jobs/network.cuh");
    sandbox.write("network.cu", std::fs::read(kernel).unwrap());
    sandbox.write(
        "spec.yaml",
        "kernel: {name: train_epoch, file: network.cu}
parameters: {block_size_x: [128]}
problem_size: [128]
arguments: []
",
    );
    let compiled = sandbox.run("compile spec.yaml --arch sm_90 --json");
    if compiled.code != Some(0) && compiled.stderr.contains("KTUNE_NVRTC") {
        return skip("NVRTC is missing");
    }
    assert_eq!(compiled.expect(0).json()["outcomes"]["ok"], 1);
}

//! Work that may need a GPU, where Slurm has listed none.

use crate::driver;
use crate::lab::Lab;

#[test]
fn a_forgotten_gres_stops_work_that_asks_for_a_gpu_and_is_named_to_work_that_may_want_one() {
    let Some(lab) = Lab::up(2, 1, &[]) else { return };
    let spec = "command: [touch, ran]\nparameters: {x: [1]}\nfinalists: 0\n";
    for (name, gpus) in [("asks", "gpus: 1"), ("silent", ""), ("declines", "gpus: 0")] {
        lab.sandbox.write(&format!("{name}.yaml"), format!("{spec}{gpus}"));
    }
    lab.sandbox.write("jobs", "touch ran #ktune gpus=1\n");
    lab.sandbox.write("either", "false #ktune gpus=1 cpu='touch ran'\n");
    // The nodes have a driver, but Slurm hands out their GPUs.
    let library = driver::install(&lab.sandbox);
    let srun = format!("rm -f ran; LD_LIBRARY_PATH={} srun -N2 ktune-slurm", library.display());

    for work in ["run --gpus 1 -- touch ran", "run jobs", "asks.yaml"] {
        lab.run(&format!("{srun} {work}")).expect(1).says("--gres=gpu:1");
        assert!(!lab.sandbox.path("ran").exists(), "{work}");
    }
    let cases = [
        ("run -- touch ran", true),
        ("silent.yaml", true),
        ("run either", true),
        ("run --gpus 0 --fresh -- touch ran", false),
        ("declines.yaml", false),
    ];
    for (work, is_named) in cases {
        let ended = lab.run(&format!("{srun} {work}")).expect(0);
        assert_eq!(ended.stderr.contains("--gres=gpu:1"), is_named, "{work}: {}", ended.stderr);
        assert!(lab.sandbox.path("ran").exists(), "{work}");
    }
}

#[test]
fn a_cluster_without_gres_has_its_gpus_used() {
    let Some(lab) = Lab::up(2, 0, &[]) else { return };
    let library = format!("LD_LIBRARY_PATH={}", driver::install(&lab.sandbox).display());
    let job = "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES >>seen; \
               until [ $(wc -l <seen) = 16 ]; do sleep 0.1; done";
    lab.sandbox.write("jobs", job);
    let run = "run jobs --repeat 16 --gpus 1 --timeout 1m --fresh";
    for launcher in ["srun -N2 --ntasks-per-node=2 ktune-slurm", "ktune-slurm submit -N2"] {
        lab.run(&format!("rm -f seen; {library} {launcher} {run}")).expect(0);
        lab.wait_for_empty_queue();
        assert_eq!(lab.run("sort -u seen | grep -c 'node. [0-7]$'").stdout, "16\n", "{launcher}");
    }

    // Only the second node has GPUs, and it is the last to be ready.
    let mixed = format!("((SLURM_PROCID)) && sleep 1 && export {library}; exec \"$@\"");
    let run = "ktune-slurm run -o mixed -- printenv SLURMD_NODENAME";
    lab.run(&format!("srun -N2 bash -c '{mixed}' - {run}")).expect(0);
    assert_eq!(lab.sandbox.read("mixed/logs/0.out"), "node2\n");
}

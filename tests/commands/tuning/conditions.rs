//! Which results a resumed run keeps when the machine has changed, or when they were failures.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use serde_json::json;

use super::*;
use crate::support::{Finished, announce_skip, skip};

const TUNE: &str = "tune spec.yaml --output run --json";

fn program(sandbox: &Sandbox, script: &str, metric: &str, more: &str) {
    let spec = format!(
        "command: [sh, -c, '{script}']\nparameters: {{x: [1, 2, 3]}}\n\
         metrics: {{{metric}: {{regex: '=([0-9]+)'{more}}}}}\nobjective: {{maximize: {metric}}}\n"
    );
    sandbox.write("spec.yaml", spec);
}

#[test]
fn a_program_that_failed_is_tried_again_until_it_works() {
    let sandbox = Sandbox::new();
    program(&sandbox, "[ {x} != 3 ] || [ -z $DOWN ] || exit 1; echo v={x}", "score", "");
    let during_outage = || Finished::of(sandbox.command(TUNE).env("DOWN", "1")).expect(0).json();
    assert_eq!([counts(&during_outage()), counts(&during_outage())], [(3, 0), (1, 2)]);
    let tally = sandbox.run(TUNE).expect(0).says("tried again").json();
    assert_eq!((counts(&tally), &tally["best"]["parameters"]["x"]), ((1, 2), &json!(3)));
    assert_eq!(counts(&sandbox.run(TUNE).expect(0).json()), (0, 3));
}

#[test]
fn a_kernel_that_was_killed_is_tried_again_and_one_that_is_faulty_is_not() {
    let sandbox = Sandbox::new();
    let body = "if (x == 0 && getenv(\"DOWN\")) kill(getpid(), 9);
                if (x == 1) *(volatile int *)0 = 1;
                #if x == 2
                #error
                #endif
                return 1 + x;";
    kernel(&sandbox, &format!("int kill(int, int);\n{body}"));
    spec(&sandbox, "range(4)", "");
    Finished::of(sandbox.command(TUNE).env("DOWN", "1")).expect(0);
    let tally = sandbox.run(TUNE).expect(0).json();
    assert_eq!((counts(&tally), &tally["best"]["parameters"]["x"]), ((1, 3), &json!(0)));
}

#[test]
fn only_times_go_stale_when_the_sharing_changes() {
    let cases = [
        ("loss", "", 3),
        ("rate", "", 0),
        ("GFLOP/s", "", 0),
        ("elapsed_ms", "", 0),
        ("figure", ", timed: true", 0),
        ("hit_rate", ", timed: false", 3),
    ];
    for (metric, more, reused) in cases {
        let sandbox = Sandbox::new();
        program(&sandbox, "echo v={x}", metric, more);
        sandbox.run(TUNE).expect(0);
        let tally = sandbox.run(&format!("{TUNE} --jobs-per-gpu 2")).expect(0).json();
        assert_eq!(counts(&tally), (3 - reused, reused), "{metric}");
        assert_eq!(sandbox.export("run").iter().filter(|row| row["winner"] == true).count(), 1);
    }
}

#[test]
fn times_from_unlike_sharing_are_not_ranked_when_time_becomes_the_objective() {
    let sandbox = Sandbox::new();
    program(&sandbox, "echo v={x}", "loss", "");
    sandbox.run(&format!("{TUNE} --max-evaluations 2")).expect(0);
    assert_eq!(counts(&sandbox.run(&format!("{TUNE} --jobs-per-gpu 2")).expect(0).json()), (1, 2));
    sandbox.write("spec.yaml", sandbox.read("spec.yaml").replace("{maximize: loss}", "time"));
    assert_eq!(counts(&sandbox.run(TUNE).expect(0).json()), (1, 2));
}

#[test]
fn times_on_another_number_of_cores_are_measured_again() {
    let this_thread = Pid::from_raw(0);
    let all = sched_getaffinity(this_thread).unwrap();
    let cores = Vec::from_iter((0..CpuSet::count()).filter(|&core| all.is_set(core).unwrap()));
    if cores.len() < 2 {
        return announce_skip("it needs two cores");
    }
    let mut one = CpuSet::new();
    one.set(cores[0]).unwrap();
    let sandbox = Sandbox::new();
    kernel(&sandbox, "return 1 + x;");
    spec(&sandbox, "range(3)", "");
    for (allowed, expected) in [(&one, (3, 0)), (&all, (3, 0)), (&one, (0, 3))] {
        sched_setaffinity(this_thread, allowed).unwrap();
        assert_eq!(counts(&sandbox.run(TUNE).expect(0).json()), expected);
        assert_eq!(sandbox.export("run").len(), 3);
        sandbox.run("export run --format kernel-tuner").expect(0);
    }
}

#[test]
fn a_second_device_adds_its_winner_to_the_first_ones() {
    if !std::path::Path::new("/etc/OpenCL/vendors/pocl.icd").exists() {
        return skip("PoCL is not installed");
    }
    let sandbox = Sandbox::new();
    sandbox.write("k.cl", "__kernel void k(__global int *out) { out[get_global_id(0)] = 1; }");
    sandbox.write(
        "spec.yaml",
        "kernel: {name: k, file: k.cl}\nparameters: {block_size_x: [4, 8]}\nproblem_size: 64\n\
         arguments: [{type: i32, size: 64}]\n",
    );
    let winners_after = |device: &str| {
        let mut command = sandbox.command(TUNE);
        Finished::of(command.env("POCL_DEVICES", device).env("KTUNE_OPENCL_DEVICE", device))
            .expect(0);
        let winners = sandbox.export("run").into_iter().filter(|row| row["winner"] == true);
        Vec::from_iter(winners.map(|row| (row["parameters"].clone(), row["remeasured"].clone())))
    };
    let (first, both) = (winners_after("basic"), winners_after("pthread"));
    assert_eq!((both.len(), &both[0]), (2, &first[0]));
    assert_eq!(winners_after("basic"), both);
}

//! OpenCL, on whatever device there is: PoCL's, where there is no GPU.

use super::{cache_entries, outcomes, with_opencl};
use crate::slots::driver;
use crate::support::{Finished, Sandbox};

const TUNE: &str = "tune spec.yaml --output run --finalists 0";

fn project(values: &str, arguments: &str, source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("k.cl", source);
    sandbox.write(
        "spec.yaml",
        format!(
            "kernel: {{name: k, file: k.cl}}\nparameters: {{x: {values}, block_size_x: [8]}}\n\
             problem_size: [16]\niterations: 2\n\
             arguments: [{{name: out, type: f32, size: 16, expected: 6 * i}}, {arguments}]\n"
        ),
    );
    sandbox
}

#[test]
fn each_configuration_gets_its_verdict_and_binaries_are_cached() {
    let source = "#include \"two.h\"\n#if x == 1\n#error not one\n#elif x == 2
        __attribute__((reqd_work_group_size(4, 1, 1)))\n#endif
        __kernel void k(__global float *out, __constant float *in, __local float *spare, float three) {
            spare[get_local_id(0)] = in[get_global_id(0)];
            if (x == 4 || get_group_id(0) == 0) out[get_global_id(0)] = TWO * three * spare[get_local_id(0)];
        }";
    let arguments = "{name: in, type: f32, size: 16, fill: i, memory: constant}, \
        {name: spare, type: f32, size: block_size_x, memory: local}, {name: three, type: f32, value: 3}";
    let sandbox = project("[1, 2, 3, 4]", arguments, source);
    sandbox.write("two.h", "#define TWO 2\n");
    let Some(finished) = with_opencl(&sandbox, TUNE) else { return };
    finished.expect(0);
    let verdicts = ["compile_failed", "launch_failed", "wrong_output", "ok"];
    assert_eq!(outcomes(&sandbox, "run"), verdicts);
    assert!(sandbox.read("run/journal.jsonl").contains("k.cl:3"));

    sandbox.run(&format!("{TUNE} --fresh")).expect(0);
    assert_eq!(outcomes(&sandbox, "run"), verdicts);
    assert_eq!(sandbox.read("run/journal.jsonl").matches("\"cached\":true").count(), 3);
}

#[test]
fn a_wrong_argument_is_named() {
    let sandbox = project(
        "[1]",
        "{name: count, type: f32, value: 3}",
        "__kernel void k(__global float *out, int n) {}",
    );
    let Some(finished) = with_opencl(&sandbox, TUNE) else { return };
    finished.expect(1).says("`count` is a scalar of f32, for a parameter of type int");
}

#[test]
fn headers_are_found_and_options_are_heeded() {
    let source = "#include <two.h>\n#include <three.h>
        #ifndef __FAST_RELAXED_MATH__\n#define __FAST_RELAXED_MATH__ 0\n#endif
        __kernel void k(__global float *out) {
            out[get_global_id(0)] = TWO * THREE * get_global_id(0) + (x != __FAST_RELAXED_MATH__);
        }";
    for (option, verdicts) in
        [("-w", ["ok", "wrong_output"]), ("-cl-fast-relaxed-math", ["wrong_output", "ok"])]
    {
        let sandbox = project("[0, 1]", "", source);
        sandbox.write("library/two.h", "#define TWO 2\n");
        sandbox.write("own/three.h", "#define THREE 3\n");
        let options = format!("k.cl, options: [-isystem, library, -Iown, {option}]");
        sandbox.write("spec.yaml", sandbox.read("spec.yaml").replace("k.cl", &options));
        let Some(finished) = with_opencl(&sandbox, TUNE) else { return };
        finished.expect(0);
        assert_eq!(outcomes(&sandbox, "run"), verdicts);
    }
}

#[test]
fn what_the_source_lacks_is_a_compile_error() {
    for (source, complaint) in [
        ("__kernel void other(__global float *out) {}", "has no kernel k; it has: other"),
        ("float gone(void); __kernel void k(__global float *out) { *out = gone(); }", "gone"),
    ] {
        let sandbox = project("[1]", "", source);
        let Some(finished) = with_opencl(&sandbox, TUNE) else { return };
        finished.expect(1).says(complaint);
        assert_eq!(outcomes(&sandbox, "run"), ["compile_failed"]);
    }
}

#[test]
fn having_no_device_is_explained() {
    let sandbox = project("[1]", "", "__kernel void k(__global float *out) {}");
    let finished = Finished::of(sandbox.command(TUNE).env("KTUNE_OPENCL_DEVICE", "no such device"));
    finished.expect(1).says("OpenCL").says("nstall");
}

#[test]
fn where_a_gpu_admits_one_process_the_worker_builds() {
    let source = "#include \"six.h\"\n#if x == 1\n#error not one\n#endif
        __kernel void k(__global float *out) { out[get_global_id(0)] = SIX * get_global_id(0); }";
    let sandbox = project("[1, 2]", "", source);
    sandbox.write("six.h", "#define SIX 6\n");
    if with_opencl(&sandbox, &format!("{TUNE} --cache-size 0")).is_none() {
        return;
    }
    // The stand-in's GPU is exclusive, and PoCL runs its kernels.
    let stand_in = include_str!("../measuring/driver.c");
    let mut command = sandbox.command(&format!("{TUNE} --fresh"));
    command
        .env("LD_LIBRARY_PATH", driver::install_from(&sandbox, stand_in))
        .env("STAND_IN", "exclusive");
    Finished::of(command.env("CUDA_VISIBLE_DEVICES", "0").env("KTUNE_OPENCL_DEVICE", "cpu"))
        .expect(0);
    assert_eq!(outcomes(&sandbox, "run"), ["compile_failed", "ok"]);
    assert!(sandbox.read("run/journal.jsonl").contains("k.cl:3"));
    assert!(cache_entries(&sandbox).is_empty(), "a compiler opened the device");
}

#[test]
fn paths_and_macros_may_hold_blanks_and_quotes() {
    let source = "#include <two.h>\n#include HEADER
        __kernel void k(__global float *out) { out[get_global_id(0)] = TWO * THREE * ONE * (T)get_global_id(0); }";
    let sandbox = project("[1]", "", source);
    sandbox.write("a \"b\"/two.h", "#define TWO 2\n");
    sandbox.write("it's/three.h", "#define THREE 3\n");
    sandbox.write("one.h", "#define ONE 1\n");
    let options = r#"k.cl, options: [-isystem, 'a "b"', -I, "it's", -include, one.h,
        -DT=unsigned int, '-DHEADER="three.h"']"#;
    sandbox.write("spec.yaml", sandbox.read("spec.yaml").replace("k.cl", options));
    let Some(finished) = with_opencl(&sandbox, TUNE) else { return };
    finished.expect(0);
    assert_eq!(outcomes(&sandbox, "run"), ["ok"]);
}

#[test]
fn the_processor_stands_in_for_a_gpu_only_when_it_is_asked_for() {
    let source =
        "__kernel void k(__global float *out) { out[get_global_id(0)] = 6 * get_global_id(0); }";
    let sandbox = project("[1]", "", source);
    let Some(finished) = with_opencl(&sandbox, TUNE) else { return };
    finished.expect(0).says("there is no GPU, so the kernel is tuned for");

    // On a node of a Slurm job, the likely cause is a forgotten --gres.
    let mut in_job = sandbox.command(&format!("{TUNE} --fresh"));
    in_job.env("SLURM_JOB_ID", "1").env("SLURMD_NODENAME", "node1");
    Finished::of(&mut in_job).expect(1).says("--gres=gpu:1");
    Finished::of(in_job.env("KTUNE_OPENCL_DEVICE", "cpu")).expect(0);

    let mut command = sandbox.command(&format!("{TUNE} --fresh"));
    command.env("LD_LIBRARY_PATH", driver::install(&sandbox)).env("CUDA_VISIBLE_DEVICES", "0");
    Finished::of(&mut command).expect(1).says("OpenCL does not list it");
    Finished::of(command.env("KTUNE_OPENCL_DEVICE", "cpu")).expect(0);
}

//! CUDA kernels with no reference, and kernels that read what they write.

use super::SPIN;
use super::tuning::{Results, Tuning};
use crate::has_gpu;

const SPEC: &str = "
kernel: {name: k, file: k.cu}
grid: [4096]
block: [256]
arguments:
  - {name: out, type: f32, size: 2 ** 20}
  - {name: in, type: f32, size: 2 ** 20, fill: random}
";

fn tuning(declarations: &str, body: &str, more: &str) -> Tuning {
    let source = format!(
        "{SPIN} {declarations}
         __global__ void k(float *out, float *in) {{
             int i = blockIdx.x * blockDim.x + threadIdx.x;
             {body}
         }}"
    );
    Tuning::new("k.cu", &source, &format!("{SPEC}{more}"))
}

#[test]
fn a_half_written_output_loses_to_the_majority() {
    if !has_gpu() {
        return;
    }
    let body = "if (mode == 0 && i >= 1 << 19 || mode == 3 && i == 77777) return;
                out[i] = 1e-8f * (mode == 2 ? __expf(in[i]) : expf(in[i]));
                if (mode == 5 && i == 9) in[i] = 5;";
    tuning("", body, "parameters: {mode: range(8)}\nfinalists: 3")
        .results()
        .are("wrong_output ok ok wrong_output ok wrong_output ok ok")
        .says(0, "out[524288] is 0")
        .says(3, "1 of 1048576 elements differs")
        .says(5, "in[9] is 5");
}

#[test]
fn partial_sums_stop_the_run() {
    if !has_gpu() {
        return;
    }
    let body = "atomicAdd(&out[i % parts], in[i]);";
    tuning("", body, "parameters: {parts: range(100, 130)}")
        .finish()
        .expect(1)
        .says("contents of `out`");
}

#[test]
fn an_in_place_kernel_is_timed_on_its_input_in_every_sample() {
    if !has_gpu() {
        return;
    }
    // Configuration 0 is the slower one, but has nothing to do on its own output.
    let body = "if (i != 1000 && i != 900000) return;
                if (in[i] >= 0 && out[i] == 0 || mode == 1) spin(mode == 0 ? 400 : 100);
                in[i] = -1, out[i] = 1;";
    let mut tuning = tuning("", body, "parameters: {mode: [0, 1]}\niterations: 6\nfinalists: 2");
    assert_eq!(tuning.finish().expect(0).json()["best"]["parameters"]["mode"], 1);
    let results = Results::of(&tuning.sandbox).are("ok ok");
    let samples = results.0[0]["samples"].as_array().unwrap();
    assert!(samples.iter().all(|ms| ms.as_f64().unwrap() >= 0.39), "{samples:?}");
}

#[test]
fn a_device_variable_does_not_reach_the_next_trial_of_the_binary() {
    if !has_gpu() {
        return;
    }
    let body = "if (i == 0) out[0] = ++launches;";
    let more = "parameters: {mode: range(4)}\nshared_memory: mode * 16\nfinalists: 2";
    tuning("__device__ int launches;", body, more).results().are("ok ok ok ok");
}

//! Kernels that are wrong, fault, spin or do not fit cost only their own result.

use std::process::Command;

use super::SPIN;
use super::tuning::Tuning;
use crate::has_gpu;
use crate::support::announce_skip;

const SPEC: &str = "
kernel: {name: twice, file: k.cu}
grid: [4]
block: [256]
arguments:
  - {name: out, type: f32, size: 1000, output: true}
  - {name: in, type: f32, size: 1000, fill: i + 1}
verify: {reference: right}
";

/// `body` may read `i` and `mode`.
fn tuning(body: &str, spec: &str) -> Tuning {
    let source = format!(
        "{SPIN}
         __global__ void right(float *out, float *in) {{
             int i = blockIdx.x * blockDim.x + threadIdx.x;
             if (i < 1000) out[i] = 2 * in[i];
         }}
         __global__ void twice(float *out, float *in) {{
             int i = blockIdx.x * blockDim.x + threadIdx.x;
             {body}
         }}"
    );
    let mut tuning = Tuning::new("k.cu", &source, spec);
    tuning.command.args(["--compile-jobs", "1"]);
    tuning
}

#[test]
fn neither_old_outputs_nor_spoilt_inputs_carry_over() {
    if !has_gpu() {
        return;
    }
    let body =
        "if (i < (mode == 1 ? 500 : mode == 2 ? 0 : mode == 5 ? 1024 : 1000)) out[i] = 2 * in[i];
                if (mode == 3 && i == 7) in[i] = -1;
                if (mode == 4 && i == 0) printf(\"noise\\n\");";
    tuning(body, &format!("{SPEC}parameters: {{mode: range(6)}}"))
        .results()
        .are("ok wrong_output wrong_output ok ok crashed")
        .says(1, "out[500] is 0, expected 1002; 500 of 1000 elements differ")
        .says(5, "outside the buffer `out`");
}

#[test]
fn a_fault_a_trap_and_a_spin_are_survived() {
    if !has_gpu() {
        return;
    }
    let body = "if (mode == 1) out[1L << 42] = 1;
                if (mode == 2) __trap();
                if (mode == 3) spin(15000000);
                if (i < 1000) out[i] = (mode == 4 ? in[i] + in[i] + (i > 999) : 2 * in[i]);";
    tuning(body, &format!("{SPEC}parameters: {{mode: range(5)}}\ntimeout: 1s"))
        .results()
        .are("ok crashed crashed timed_out ok")
        .says(1, "CUDA_ERROR_ILLEGAL_ADDRESS");
}

#[test]
fn arguments_that_fit_no_configuration_are_the_specs_fault() {
    if !has_gpu() {
        return;
    }
    let spec = SPEC.replace("size: 1000, fill: i + 1", "value: 1");
    let spec = spec.replace("verify: {reference: right}", "parameters: {mode: [0]}");
    tuning("", &spec.replace(", output: true", ""))
        .finish()
        .expect(2)
        .says("`twice` takes 8 bytes as parameter 2, and the spec's `in` is a scalar of 4 bytes");
}

#[test]
fn a_template_argument_that_does_not_fit_fails_alone() {
    if !has_gpu() {
        return;
    }
    let source = "template <int wide> struct Number { typedef float type; };
                  template <> struct Number<1> { typedef double type; };
                  template <int wide> __global__ void k(float *out, typename Number<wide>::type n) {
                      *out = n;
                  }";
    let spec = "
kernel: {name: 'k<mode>', file: k.cu}
parameters: {mode: [1, 0]}
grid: [1]
block: [1]
arguments: [{name: out, type: f32, size: 1, expected: 3}, {name: n, type: f32, value: 3}]";
    Tuning::new("k.cu", source, spec).results().are("ok launch_failed").says(1, "takes 8 bytes");
}

#[test]
fn host_code_that_faults_on_the_gpu_does_not_spoil_the_next() {
    if !has_gpu() {
        return;
    }
    if Command::new("nvcc").arg("--version").output().is_err() {
        return announce_skip("nvcc is not on the PATH");
    }
    let source = "__global__ void put(int *place) { place[mode == 1 ? 1L << 42 : 0] = 5 + mode; }
                  void k(int *out) {
                      int *place;
                      cudaMalloc(&place, sizeof *place);
                      put<<<1, 1>>>(place);
                      cudaMemcpy(out, place, sizeof *place, cudaMemcpyDeviceToHost);
                      cudaFree(place);
                  }";
    let spec = "
kernel: {name: k, file: k.cu, language: nvcc}
parameters: {mode: range(3)}
arguments: [{name: out, type: i32, size: 1, expected: 5 + mode}]";
    let mut tuning = Tuning::new("k.cu", source, spec);
    tuning.command.args(["--compile-jobs", "1"]);
    tuning.results().are("ok crashed ok");
}

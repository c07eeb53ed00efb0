//! Wrong outputs and misbehaving kernels are blamed on the configuration, and on no other.

use super::tuning::{Results, Tuning};

const SPEC: &str = "
kernel: {name: twice, file: k.c}
arguments:
  - {name: out, type: f32, size: 1000, output: true}
  - {name: in, type: f32, size: 1000, fill: i + 1}
verify: {reference: right, atol: 0.01, rtol: 0}
";

/// Tunes a kernel that doubles its input and then does this, for each `x` below `count`.
fn doubling(count: u32, afterwards: &str) -> Tuning {
    let source = format!(
        "#include <math.h>
         #include <stdio.h>
         void right(float *out, float *in) {{ for (int i = 0; i < 1000; i++) out[i] = 2 * in[i]; }}
         void twice(float *out, float *in) {{ right(out, in); {afterwards} }}"
    );
    let mut tuning =
        Tuning::new("k.c", &source, &format!("{SPEC}parameters: {{x: range({count})}}"));
    tuning.command.args(["--compile-jobs", "1"]);
    tuning
}

#[test]
fn neither_old_outputs_nor_spoilt_inputs_carry_over() {
    let source = "
        void right(float *out, float *in) { for (int i = 0; i < 1000; i++) out[i] = 2 * in[i]; }
        void twice(float *out, float *in) {
            int count = x == 1 ? 500 : x == 2 ? 0 : 1000;
            for (int i = count - 1; i >= 0; i--) out[i] = x == 4 ? in[i] * 4 / 2 : in[i] + in[i];
            if (x == 3) in[7] = -1;
        }";
    let mut tuning = Tuning::new("k.c", source, &format!("{SPEC}parameters: {{x: range(5)}}"));
    tuning.command.args(["--compile-jobs", "1"]);
    tuning
        .results()
        .are("ok wrong_output wrong_output ok ok")
        .says(1, "out[500] is 0, expected 1002; 500 of 1000 elements differ");
}

#[test]
fn errors_are_read_and_nan_fails() {
    let results =
        doubling(3, "if (x == 1) out[0] += 1. / 128; if (x == 2) out[9] = NAN;").results();
    let results = results.are("ok ok wrong_output").says(2, "out[9] is NaN, expected 20");
    assert_eq!(results.reading(0, "max_abs_error"), 0.0);
    assert_eq!(results.reading(1, "max_abs_error"), 1.0 / 128.0);
    assert_eq!(results.reading(1, "max_rel_error"), 1.0 / 256.0);
}

#[test]
fn an_overrun_is_blamed_on_the_configuration_that_did_it() {
    doubling(5, "if (x == 1) out[1000] = 1; if (x == 2) in[-1] = 1; if (x == 3) out[9000] = 1;")
        .results()
        .are("ok crashed crashed crashed ok")
        .says(1, "outside the buffer `out`")
        .says(2, "outside the buffer `in`");
}

#[test]
fn a_kernel_may_print_and_read() {
    let noise =
        r#"for (int i = 0; i < 3000; i++) printf("%99d\n", x); fputs("!", stderr); getchar();"#;
    let mut tuning = doubling(2, noise);
    assert_eq!(tuning.finish().expect(0).json()["outcomes"]["ok"], 2);
}

#[test]
fn a_reference_that_overruns_is_the_specs_fault() {
    let source = "void right(float *out, float *in) { out[1000] = 1; }
                  void twice(float *out, float *in) {}";
    Tuning::new("k.c", source, &format!("{SPEC}parameters: {{x: [0]}}"))
        .finish()
        .expect(2)
        .says("the reference kernel failed: it wrote outside the buffer `out`");
}

#[test]
fn verification_that_cannot_fail_is_warned_of() {
    let source = "void right(float *out, float *in) { out[0] = 2 * in[0]; }
                  void twice(float *out, float *in) {}";
    let spec = SPEC.replace("i + 1", "0") + "parameters: {x: [0]}";
    let mut tuning = Tuning::new("k.c", source, &spec);
    tuning.finish().expect(0).says("a kernel that writes nothing would pass");
    Results::of(&tuning.sandbox).are("ok");
}

#[test]
fn more_binaries_than_stay_loaded_each_run_their_own_code() {
    let source = "
        void k(int *out) {
            #pragma omp parallel for num_threads(2)
            for (int i = 0; i < 2; i++) out[i] = x;
        }";
    let spec = "
kernel: {name: k, file: k.c, options: [-fopenmp]}
parameters: {x: range(36)}
arguments: [{name: out, type: i32, size: 2, fill: -1, expected: x}]
iterations: 1";
    Tuning::new("k.c", source, spec).results().are(&["ok"; 36].join(" "));
}

#[test]
fn a_kernel_that_is_its_own_reference_is_never_built_against_a_restriction() {
    let sandbox = crate::support::Sandbox::new();
    sandbox.write("k.c", "void k(int *out) { *out = x + y; }");
    sandbox.write(
        "spec.yaml",
        "kernel: {name: k, file: k.c}\nparameters: {x: range(400), y: range(400)}\n\
         restrictions: [x + y == 797]\narguments: [{type: i32, size: 1, output: true}]\n\
         verify: {reference: k}\niterations: 1\nfinalists: 0\n",
    );
    let tally = sandbox.run("tune spec.yaml -o run --json").expect(0).json();
    assert_eq!(tally["outcomes"], serde_json::json!({"ok": 2}));
}

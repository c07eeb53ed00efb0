//! What buffers and scalars hold, and when they are made again.

use super::tuning::Tuning;

#[test]
fn scalars_and_fills_of_every_type_reach_the_kernel() {
    let types = [
        ("i8", "signed char", "-100"),
        ("i16", "short", "-30000"),
        ("i32", "int", "-2000000000"),
        ("i64", "long", "-9000000000000000001"),
        ("u8", "unsigned char", "200"),
        ("u16", "unsigned short", "60000"),
        ("u32", "unsigned", "4000000000"),
        ("u64", "unsigned long", "9000000000000000001"),
        ("f32", "float", "0.25"),
        ("f64", "double", "0.1"),
    ];
    let (mut parameters, mut body) = (Vec::new(), String::new());
    let mut spec = "kernel: {name: k, file: k.c}\nparameters: {x: [0]}\narguments:\n".to_owned();
    for (name, c_type, value) in types {
        parameters.push(format!("{c_type} *out_{name}, {c_type} *in_{name}, {c_type} {name}"));
        body += &format!("out_{name}[0] = out_{name}[1] = {name}; out_{name}[2] = in_{name}[4];\n");
        spec += &format!(
            "  - {{name: out_{name}, type: {name}, size: 3, expected: {value}}}
  - {{name: in_{name}, type: {name}, size: 5, fill: {value}}}
  - {{name: {name}, type: {name}, value: {value}}}\n"
        );
    }
    let source = format!("void k({}) {{ {body} }}", parameters.join(", "));
    Tuning::new("k.c", &source, &spec).results().are("ok");
}

#[test]
fn random_fills_have_their_distribution_and_are_the_same_in_every_run() {
    let source = r#"
        #include <stdio.h>
        #include <stdlib.h>
        void k(double *a, double *b, double *c) {
            double sums[4] = {0};
            for (int i = 0; i < 10000; i++)
                sums[0] += a[i], sums[1] += b[i], sums[2] += c[i], sums[3] += c[i] * c[i];
            FILE *file = fopen(getenv("NOTES"), "w");
            for (int i = 0; i < 4; i++) fprintf(file, "%.17g ", sums[i] / 10000);
            fclose(file);
        }"#;
    let spec = "
kernel: {name: k, file: k.c}
parameters: {x: [0]}
arguments:
  - {name: a, type: f64, size: 10000, fill: {uniform: [2, 4]}}
  - {name: b, type: f64, size: 10000, fill: {uniform: [2, 4]}}
  - {name: c, type: f64, size: 10000, fill: normal}";
    let means = || {
        let mut tuning = Tuning::new("k.c", source, spec);
        tuning.command.env("NOTES", tuning.sandbox.path("notes"));
        tuning.results();
        let notes = tuning.sandbox.read("notes");
        notes.split_whitespace().map(|mean| mean.parse().unwrap()).collect::<Vec<f64>>()
    };
    let first = means();
    assert_eq!(first, means());
    assert_ne!(first[0], first[1]);
    for (mean, expected) in first.iter().zip([3.0, 3.0, 0.0, 1.0]) {
        assert!((mean - expected).abs() < 0.05, "{first:?}");
    }
}

#[test]
fn files_give_inputs_and_expected_outputs_through_a_pipeline() {
    let source = "void add(short *a, short *b) { for (int i = 0; i < 3; i++) b[i] = a[i] + x; }
                  void square(short *b) { for (int i = 0; i < 3; i++) b[i] *= b[i]; }";
    let spec = "
kernel: {file: k.c}
pipeline: [{name: add, arguments: [a, b]}, {name: square, arguments: [b]}]
parameters: {x: [0, 1]}
arguments:
  - {name: a, type: i16, size: 3, fill: {file: a.bin}}
  - {name: b, type: i16, size: 3, expected: {file: b.bin}}";
    let mut tuning = Tuning::new("k.c", source, spec);
    tuning.sandbox.write("a.bin", [1, 0, 2, 0, 3, 0]);
    tuning.sandbox.write("b.bin", [4, 0, 9, 0, 16, 0]);
    tuning.results().are("wrong_output ok").says(0, "b[0] is 1, expected 4");
}

#[test]
fn the_reference_runs_once_for_each_set_of_arguments() {
    let source = r#"
        #include <stdio.h>
        #include <stdlib.h>
        void k(int *out, int length, int factor) {
            for (int i = 0; i < length; i++) out[i] = factor * i + (x == 2);
        }
        void right(int *out, int length, int factor) {
            for (int i = 0; i < length; i++) out[i] = factor * i;
            FILE *file = fopen(getenv("NOTES"), "a");
            fprintf(file, "%d,%d ", length, factor);
            fclose(file);
        }"#;
    let spec = "
kernel: {name: k, file: k.c}
sizes: {n: [10, 20]}
parameters: {x: [0, 1, 2], scale: [3, 4]}
arguments:
  - {name: out, type: i32, size: n, output: true}
  - {name: length, type: i32, value: n}
  - {name: factor, type: i32, value: scale}
verify: {reference: right}";
    let mut tuning = Tuning::new("k.c", source, spec);
    tuning.command.env("NOTES", tuning.sandbox.path("notes"));
    tuning.results().are(&[["ok"; 4], ["ok"; 4], ["wrong_output"; 4]].concat().join(" "));
    let notes = tuning.sandbox.read("notes");
    let mut runs: Vec<_> = notes.split_whitespace().collect();
    runs.sort_unstable();
    assert_eq!(runs, ["10,3", "10,4", "20,3", "20,4"]);
}

#[test]
fn a_buffer_too_large_for_the_machine_fails_only_its_configuration() {
    let spec = "
kernel: {name: k, file: k.c}
parameters: {power: [3, 40]}
arguments: [{name: a, type: f64, size: 2 ** power}]";
    let mut tuning = Tuning::new("k.c", "void k(double *a) {}", spec);
    tuning.results().are("ok launch_failed").says(1, "cannot allocate");
}

//! The system's C and C++ compilers.

use std::process::Command;

use serde_json::json;

use super::outcomes;
use crate::support::{Finished, Sandbox};

const TUNE: &str = "tune spec.yaml --output run --finalists 0 --json";

/// The kernel must leave `x` in its buffer.
fn project(file: &str, kernel: &str, source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(file, source);
    sandbox.write(
        "spec.yaml",
        format!(
            "kernel: {{file: {file}, {kernel}}}\nparameters: {{x: [1, 2]}}\niterations: 1\n\
             arguments: [{{name: out, type: f32, size: 1, expected: x}}]\n"
        ),
    );
    sandbox
}

#[test]
fn kernels_resolve_with_no_edit() {
    for (name, source) in [
        (
            "'a::b::add<float, x>'",
            "namespace a::b { template <class T, int N> void add(T *out) { *out = N; } }",
        ),
        ("add", "void add(float *out) { *out = x; }"),
        ("add", "extern \"C\" void add(float *out) { *out = x; }"),
    ] {
        let sandbox = project("k.cpp", &format!("name: {name}"), source);
        assert_eq!(sandbox.run(TUNE).expect(0).json()["outcomes"], json!({"ok": 2}), "{source}");
    }
}

#[test]
fn a_library_named_with_isystem_is_read_in_place() {
    let source = "#include <one.h>\nvoid k(float *out) { *out = ONE * x; }";
    let sandbox = project("k.c", "name: k, options: [-isystem, library]", source);
    sandbox.write("library/one.h", "#define ONE 1\n");
    assert_eq!(sandbox.run(TUNE).expect(0).json()["outcomes"], json!({"ok": 2}));
}

#[test]
fn openmp_needs_no_option() {
    let source = "#include <omp.h>\nvoid k(float *out) {\n#pragma omp parallel num_threads(x)\n\
                  #pragma omp single\n*out = omp_get_num_threads();\n}";
    let sandbox = project("k.c", "name: k", source);
    sandbox.run(TUNE).expect(0);
    assert_eq!(outcomes(&sandbox, "run"), ["ok", "ok"]);
}

#[test]
fn a_kernel_may_return_its_own_time() {
    let source = "float k(float *out) { *out = x; return 100.0f / x; }";
    let sandbox = project("k.c", "name: k, returns_time: true", source);
    let best = sandbox.run(TUNE).expect(0).json()["best"].clone();
    assert_eq!((&best["parameters"], &best["objective"]), (&json!({"x": 2}), &json!(50.0)));
}

#[test]
fn a_wrong_argument_is_named() {
    let sandbox = project("k.c", "name: k", "void k(double *out) { *out = x; }");
    sandbox.run(TUNE).expect(1).says("argument 1 of the spec is a buffer of f32").says("double *");
}

#[test]
fn the_compiler_can_be_chosen() {
    let sandbox = project("k.c", "name: k", "void k(float *out) { *out = FROM_CC; }");
    let finished = Finished::of(sandbox.command(TUNE).env("CC", "no-such-cc -O1"));
    finished.expect(1).says("no-such-cc").says("unset CC");
    Finished::of(sandbox.command(TUNE).env("CC", "cc -DFROM_CC=x")).expect(0);
    assert_eq!(outcomes(&sandbox, "run"), ["ok", "ok"]);
}

#[test]
fn a_library_beside_the_spec_is_loaded_and_watched() {
    let source = "int f(int); void k(float *out) { *out = f(x); }";
    let sandbox = project("k.c", "name: k, options: [-L., -lf]", source);
    let link = |value: &str| {
        sandbox.write("f.c", format!("int f(int a) {{ return {value}; }}"));
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "f.c", "-o", "libf.so"]).current_dir(sandbox.root());
        Finished::of(&mut compiler).expect(0);
    };
    link("a");
    sandbox.run(TUNE).expect(0);
    assert_eq!(outcomes(&sandbox, "run"), ["ok", "ok"]);
    link("1");
    sandbox.run(TUNE).expect(0).says("file libf.so");
    assert_eq!(outcomes(&sandbox, "run"), ["ok", "wrong_output"]);
}

#[test]
fn results_are_not_reused_under_another_compiler_version() {
    let sandbox = project("k.c", "name: k", "void k(float *out) { *out = x; }");
    let newer = sandbox.write("newer", "[ \"$1\" = --version ] && exec echo cc 99\nexec cc \"$@\"");
    let with = |compiler: &str| Finished::of(sandbox.command(TUNE).env("CC", compiler));
    with("cc").expect(0);
    with("no-such-cc").expect(1);
    assert_eq!(outcomes(&sandbox, "run"), ["ok", "ok"]);
    let changed = with(&format!("sh {}", newer.display())).expect(0).says("compiler version");
    assert_eq!(changed.json()["reused"], 0);
    assert_eq!(with("cc").expect(0).json()["reused"], 2);
}

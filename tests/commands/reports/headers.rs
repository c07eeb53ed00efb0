//! The exported header of a real run, compiled into an application.

use std::process::Command;

use crate::support::Sandbox;

/// Whether `k.c` compiles after the run's header, with the condition holding.
fn holds(sandbox: &Sandbox, flags: &[&str], condition: &str) -> bool {
    let export = sandbox.run("export run --format header").expect(0);
    assert!(!export.stderr.contains("only its parameters"), "{}", export.stderr);
    sandbox.write("tuned.h", export.stdout);
    let check = format!("#include \"k.c\"\n#if !({condition})\n#error\n#endif\n");
    sandbox.write("app.c", check);
    let mut compiler = Command::new("cc");
    compiler.args(["-fsyntax-only", "-include", "tuned.h", "app.c"]).args(flags);
    compiler.current_dir(sandbox.root()).output().unwrap().status.success()
}

#[test]
fn the_header_has_the_usual_macros_and_those_of_the_options() {
    let sandbox = Sandbox::new();
    sandbox.write("k.c", "float cost(real *out) { return flag ? TWICE(WIDTH) : 100; }");
    let spec = "
kernel:
  name: cost
  file: k.c
  returns_time: true
  options: ['-DWIDTH={width}', -D, 'TWICE(x)=2*x', -DGONE, -UGONE, -DBARE, -fno-math-errno]
parameters: {width: [3, 5], flag: [false, true], real: [float]}
arguments: [{name: out, type: f32, size: 1}]
finalists: 0";
    sandbox.write("spec.yaml", spec);
    sandbox.run("tune spec.yaml -o run").expect(0);
    assert!(holds(&sandbox, &["-DGONE"], "kernel_tuner && flag && flag == True && WIDTH == 3"));
    assert!(holds(&sandbox, &["-DGONE"], "BARE == 1 && !defined(GONE) && TWICE(4) == 8"));
    assert!(!holds(&sandbox, &[], "WIDTH == 5"));
    assert!(sandbox.read("tuned.h").contains("Compile with: -fno-math-errno"));
    assert!(sandbox.read("run/report.html").contains("#define WIDTH 3"));
}

#[test]
fn the_header_has_the_stated_macros_of_each_size_even_before_the_run_ends() {
    let sandbox = Sandbox::new();
    let source = "float cost(float *out) { int tile = TILE - N; return 1 + tile * tile; }";
    sandbox.write("k.c", source);
    let spec = "
kernel: {name: cost, file: k.c, returns_time: true}
parameters: {tile: [2, 4, 8]}
sizes: {n: [2, 8]}
defines: {TILE: tile, HALF: {value: tile // 2}, N: n}
arguments: [{name: out, type: f32, size: 1}]
finalists: 0";
    sandbox.write("spec.yaml", spec);
    sandbox.run("tune spec.yaml -o run").expect(0);
    let each_size = || {
        holds(&sandbox, &["-DTARGET_SIZE_n_2"], "TILE == 2 && HALF == 1 && N == 2")
            && holds(&sandbox, &["-DTARGET_SIZE_n_8"], "TILE == 8 && HALF == 4 && N == 8")
    };
    assert!(each_size());
    assert!(holds(
        &sandbox,
        &["-DN=5"],
        "TILE && HALF == TILE / 2 && N == 5 && !defined(kernel_tuner)"
    ));

    let journal = sandbox.read("run/journal.jsonl");
    sandbox.write("run/journal.jsonl", &journal[..journal.find("{\"verdict\"").unwrap()]);
    assert!(each_size());
}

//! Builds that write outside their `{build_dir}`.

use super::*;

fn project(build: &str, command: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("k.c", "#include <stdio.h>\nint main(void) { printf(\"rate=%d\", N); }");
    sandbox.write("Makefile", "$(OUT): k.o\n\tcc $< -o $@\nk.o: k.c\n\tcc -DN=$(N) -c $<\n");
    let spec =
        format!("build: {build}\ncommand: ['{command}']\nparameters: {{n: [1, 2, 3]}}\n{RATE}");
    sandbox.write("spec.yaml", spec);
    sandbox
}

#[test]
fn an_output_that_builds_share_is_refused_before_anything_runs() {
    for (build, command, file) in [
        ("cc -DN={n} k.c -o solver", "./solver", "solver"),
        ("cc -DN={n} k.c", "./a.out", "a.out"),
        ("make N={n} OUT={build_dir}/x", "{build_dir}/x", "k.o"),
        ("make OUT={build_dir}/x\nenvironment: {N: '{n}'}", "{build_dir}/x", "k.o"),
        (
            "sh -c 'echo \"#define N {n}\" > n.h; cc -include n.h k.c -o {build_dir}/x'",
            "{build_dir}/x",
            "n.h",
        ),
    ] {
        let sandbox = project(&build.replace('#', "\\#"), command);
        for verb in ["tune", "check", "submit --dry-run"] {
            let refusal = sandbox.run(&format!("{verb} spec.yaml")).expect(2);
            refusal.says(&format!("all write {file},")).says("under {build_dir}");
        }
        assert!(!sandbox.path(file).exists() && !sandbox.path("ktune-runs").exists(), "{build}");
    }
}

#[test]
fn two_trial_builds_show_what_another_language_writes() {
    let sandbox = project("perl build.pl {n} {build_dir}", "{build_dir}/x");
    sandbox.write("build.pl", "exec 'make', \"N=$ARGV[0]\", \"OUT=$ARGV[1]/x\"");
    // The second time, the object file is there and up to date.
    for _ in 0..2 {
        sandbox.run("tune spec.yaml").expect(2).says("all write k.o,");
    }
    sandbox.write("build.pl", "exec \"date +%N > built.txt; cc -DN=$ARGV[0] k.c -o $ARGV[1]/x\"");
    assert_eq!(best(&sandbox.run("tune spec.yaml --json").expect(0)), 3.0);
}

#[test]
fn builds_with_outputs_of_their_own_each_run_their_own_code() {
    for (build, command) in [
        ("cc -DN={n} k.c -o solver{n}", "./solver{n}"),
        ("sh -c 'cc -DN={n} k.c -o {build_dir}/x > make.txt; echo {n} >> built'", "{build_dir}/x"),
        ("sh -c 'cp k.c Makefile $0 && make -B -C $0 N={n} OUT=x' {build_dir}", "{build_dir}/x"),
    ] {
        let sandbox = project(build, command);
        sandbox.run("tune spec.yaml -o run --compile-jobs 2").expect(0);
        let is_own = |task: &&serde_json::Value| {
            task["objective"].as_f64() == task["parameters"]["n"].as_f64()
        };
        assert_eq!(sandbox.export("run").iter().filter(is_own).count(), 3, "{build}");
        let tune = || sandbox.run("tune spec.yaml -o run --json").expect(0);
        assert_eq!(counts(&tune()), (0, 3), "{build}");
        sandbox.write("k.c", sandbox.read("k.c").replace(", N", ", N + 10"));
        assert_eq!(best(&tune()), 13.0, "{build}");
        assert_eq!(counts(&tune()), (0, 3), "{build}");
    }
}

#[test]
fn a_command_that_compiles_to_one_file_never_runs_anothers_code() {
    let sandbox = project("true", "true");
    let tune = |line: &str| {
        sandbox.write(
            "spec.yaml",
            format!("command: [sh, -c, '{line}']\nparameters: {{n: [1, 2, 3]}}\n{RATE}"),
        );
        sandbox.run("tune spec.yaml -o run --parallel 3")
    };
    tune("make N={n} OUT=x && ./x").expect(2).says("k.o").says("make -B");
    // The lock fails any configuration that runs beside another.
    tune("mkdir lock && make -B N={n} OUT=x && ./x && rmdir lock").expect(0).says("one at a time");
    let is_own =
        |task: &&serde_json::Value| task["objective"].as_f64() == task["parameters"]["n"].as_f64();
    assert_eq!(sandbox.export("run").iter().filter(is_own).count(), 3);
}

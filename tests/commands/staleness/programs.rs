//! What the results of a command spec depend on.

use std::process::Command;

use super::*;
use crate::support::skip;

fn tune(sandbox: &Sandbox) -> Finished {
    sandbox.run("tune spec.yaml -o run --json").expect(0)
}

fn spec(sandbox: &Sandbox, start: &str) {
    sandbox.write("spec.yaml", format!("{start}\nparameters: {{n: [1, 2]}}\n{RATE}"));
}

fn c_project(sandbox: &Sandbox) {
    let main =
        "#include <stdio.h>\nint rate(void);\nint main(void) { printf(\"rate=%d\", rate()); }";
    sandbox.write("src/main.c", main);
    sandbox.write("src/model.c", "#include \"scale.h\"\nint rate(void) { return SCALE * N; }");
    sandbox.write("src/scale.h", "#define SCALE 10");
}

#[test]
fn whatever_make_reads_counts_and_nothing_else() {
    let sandbox = Sandbox::new();
    c_project(&sandbox);
    let makefile = "include flags.mk\n$(B)/solver: $(patsubst %.c,$(B)/%.o,$(wildcard *.c))\n\
                    \tcc $^ -o $@\n$(B)/%.o: %.c\n\tcc $(FLAGS) -c $< -o $@\ndocs: notes.txt\n";
    sandbox.write("src/Makefile", makefile);
    sandbox.write("src/flags.mk", "FLAGS = -DN=$(N)");
    spec(&sandbox, "build: make -C src N={n} B={build_dir}\ncommand: ['{build_dir}/solver']");
    assert_eq!(best(&tune(&sandbox)), 20.0);
    sandbox.write("src/notes.txt", "new");
    touch(&sandbox, "src/model.c");
    assert_eq!(counts(&tune(&sandbox)), (0, 2));
    for (file, text, rate) in [
        ("src/scale.h", "#define SCALE 30", 60.0),
        ("src/flags.mk", "FLAGS = -DN=2$(N)", 660.0),
        ("src/extra.c", "int extra;", 660.0),
    ] {
        sandbox.write(file, text);
        let rerun = tune(&sandbox).says(&format!(": {file}. Repeating 2 results"));
        assert_eq!((counts(&rerun), best(&rerun)), ((2, 0), rate));
    }
    std::fs::remove_file(sandbox.path("src/extra.c")).unwrap();
    assert_eq!(counts(&tune(&sandbox)), (0, 2), "these are the results from before it was added");
}

#[test]
fn ninja_lists_its_sources() {
    if Command::new("ninja").arg("--version").output().is_err() {
        return skip("there is no ninja");
    }
    let sandbox = Sandbox::new();
    c_project(&sandbox);
    let rules =
        "rule cc\n  command = cc -DN=1 $in -o $out\nbuild solver: cc main.c model.c | scale.h\n";
    sandbox.write("src/build.ninja", rules);
    spec(&sandbox, "build: ninja -C src\ncommand: [src/solver, '{n}']");
    assert_eq!(best(&tune(&sandbox)), 10.0);
    assert_eq!(counts(&tune(&sandbox)), (0, 2));
    sandbox.write("src/scale.h", "#define SCALE 30");
    assert_eq!(best(&tune(&sandbox).says("src/scale.h")), 30.0);
}

#[test]
fn a_name_with_a_parameter_counts_and_a_new_value_repeats_nothing() {
    let sandbox = Sandbox::new();
    spec(&sandbox, "command: [env, sh, 'case{n}.sh']");
    sandbox.write("case1.sh", "echo rate=1");
    sandbox.write("case2.sh", "cat data$KTUNE_PARAM_n.txt");
    sandbox.write("data2.txt", "rate=2");
    tune(&sandbox);
    sandbox.write("data2.txt", "rate=5");
    assert_eq!(best(&tune(&sandbox).says("data2.txt")), 5.0);
    sandbox.write("case3.sh", "echo rate=3");
    sandbox.write("spec.yaml", sandbox.read("spec.yaml").replace("[1, 2]", "[1, 2, 3]"));
    assert_eq!(counts(&tune(&sandbox)), (1, 2));
}

#[test]
fn a_file_that_the_command_writes_is_no_input() {
    let sandbox = Sandbox::new();
    sandbox.write("old.txt", "");
    spec(&sandbox, "command: [./writer, '{n}', old.txt, new.txt, in.txt]");
    let source = "#include <stdio.h>\nint main(int c, char **v) { for (c = 2; c < 4; c++) \
                  fputs(v[1], fopen(v[c], \"a\")); printf(\"rate=%s\", v[1]); }";
    sandbox.write("writer.c", source);
    sandbox.write("in.txt", "");
    let mut compile = Command::new("cc");
    Finished::of(compile.args(["writer.c", "-o", "writer"]).current_dir(sandbox.root())).expect(0);
    assert_eq!(counts(&tune(&sandbox)), (2, 0));
    assert_eq!(counts(&tune(&sandbox)), (0, 2));
    sandbox.write("old.txt", "emptied");
    std::fs::remove_file(sandbox.path("new.txt")).unwrap();
    assert_eq!(counts(&tune(&sandbox)), (0, 2));
    sandbox.write("in.txt", "other");
    assert_eq!(counts(&tune(&sandbox).says(": in.txt.")), (2, 0));
}

#[test]
fn kept_results_stay_valid_until_the_next_change() {
    let sandbox = Sandbox::new();
    spec(&sandbox, "command: [sh, run.sh, '{n}']");
    sandbox.write("run.sh", "echo rate=$1");
    tune(&sandbox);
    sandbox.write("run.sh", "echo rate=1$1");
    spec(&sandbox, "command: [sh, run.sh, '{n}', verbose]");
    let kept = sandbox.run("tune spec.yaml -o run --json --keep-results").expect(0);
    assert_eq!(counts(&kept.says("command, run.sh. Keeping 2 results")), (0, 2));
    let later = tune(&sandbox);
    assert_eq!((counts(&later), best(&later), sandbox.export("run").len()), ((0, 2), 2.0, 2));
    sandbox.write("run.sh", "echo rate=2$1");
    assert_eq!(best(&tune(&sandbox).says("--keep-results")), 22.0);
    sandbox.write("run.sh", "echo rate=1$1");
    assert_eq!(counts(&tune(&sandbox)), (0, 2), "undoing a change brings its results back");
}

#[test]
fn a_script_or_an_input_that_changes_under_the_run_outdates_it() {
    for edited in ["run.sh", "data"] {
        let sandbox = Sandbox::new();
        spec(&sandbox, "command: [sh, run.sh, '{n}', data]");
        let wait = "touch started; until [ -e gate ]; do sleep 0.02; done; sleep 0.1";
        let script = format!("echo rate=$1; {wait}\n");
        sandbox.write("run.sh", &script);
        sandbox.write("data", &script);
        let mut command = sandbox.command("tune spec.yaml -o run --json --parallel 1");
        let running = std::thread::spawn(move || Finished::of(&mut command));
        crate::support::wait_until("it has started", || sandbox.path("started").exists());
        sandbox.write(edited, format!("{script}# edited\n"));
        sandbox.write("gate", "");
        running.join().unwrap().expect(0).says(&format!("changed during this run: {edited}"));
        assert_eq!(counts(&tune(&sandbox)), (2, 0), "{edited}");
    }
}

#[test]
fn results_with_no_survey_resume_unless_a_file_is_newer() {
    let sandbox = Sandbox::new();
    spec(&sandbox, "command: [sh, run.sh, '{n}']");
    sandbox.write("run.sh", ". ./lib.sh");
    sandbox.write("lib.sh", "echo rate=$1");
    tune(&sandbox);
    drop_surveys(&sandbox);
    assert_eq!(counts(&tune(&sandbox)), (0, 2));
    touch(&sandbox, "lib.sh");
    assert_eq!(counts(&tune(&sandbox)), (0, 2));
    sandbox.write("lib.sh", "echo rate=1$1");
    drop_surveys(&sandbox);
    assert_eq!(best(&tune(&sandbox).says("lib.sh")), 12.0);
}

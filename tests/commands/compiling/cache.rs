//! The cache saves compilations, and never gives a wrong binary.

use std::fs;

use serde_json::json;

use super::{cache_entries, outcomes};
use crate::support::{Finished, Sandbox};

/// The kernel is right while the library's header says 1. That header is found through `CPATH`,
/// as a site's module would arrange, so the spec knows nothing of it.
fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("library/late/scale.h", "#define SCALE 1\n");
    sandbox.write("work/k.c", "#include <scale.h>\nvoid k(int *out) { *out = SCALE * x; }");
    sandbox.write(
        "work/spec.yaml",
        "kernel: {name: k, file: k.c}\nparameters: {x: [1, 2]}\niterations: 1\nfinalists: 0\n\
         arguments: [{name: out, type: i32, size: 1, expected: x}]\n",
    );
    sandbox
}

fn run(sandbox: &Sandbox, arguments: &str) -> Finished {
    let path = format!("{0}/early:{0}/late", sandbox.path("library").display());
    Finished::of(sandbox.command(arguments).env("CPATH", path))
}

/// Gives how many binaries came from the cache.
fn tune(sandbox: &Sandbox, outcome: &str) -> (usize, Finished) {
    let finished = run(sandbox, "tune work/spec.yaml --output run --fresh");
    assert_eq!(outcomes(sandbox, "run"), [outcome; 2], "{}", finished.stderr);
    (sandbox.read("run/journal.jsonl").matches("\"cached\":true").count(), finished)
}

#[test]
fn what_compile_has_built_is_not_built_again() {
    let sandbox = project();
    let compiled = run(&sandbox, "compile work/spec.yaml --json").expect(0).json();
    assert_eq!(compiled["outcomes"], json!({"ok": 2}));
    assert_eq!(tune(&sandbox, "ok").0, 2);
}

#[test]
fn a_changed_or_newly_shadowing_system_header_is_noticed() {
    let sandbox = project();
    assert_eq!(tune(&sandbox, "ok").0, 0);
    sandbox.write("library/late/scale.h", "#define SCALE 3\n");
    assert_eq!(tune(&sandbox, "wrong_output").0, 0);
    sandbox.write("library/early/scale.h", "#define SCALE 1\n");
    assert_eq!(tune(&sandbox, "ok").0, 0);
}

#[test]
fn a_damaged_cache_costs_a_recompile_and_a_warning() {
    let sandbox = project();
    tune(&sandbox, "ok");
    let [first, second] = &cache_entries(&sandbox)[..] else { panic!("not two entries") };
    fs::copy(first, second).unwrap();
    fs::write(first, "torn").unwrap();
    let (cached, finished) = tune(&sandbox, "ok");
    finished.says("has a damaged entry");
    assert_eq!((cached, tune(&sandbox, "ok").0), (0, 2));
}

#[test]
fn an_unwritable_cache_costs_a_warning() {
    let sandbox = project();
    sandbox.write("cache", "a file is in the way");
    tune(&sandbox, "ok").1.expect(0).says("cannot be written").says("--cache-dir");
}

#[test]
fn an_error_in_the_source_is_kept_but_a_killed_compiler_is_not() {
    let sandbox = project();
    sandbox.write("cc.sh", "case \"$*\" in *-shared*) kill -KILL $$ ;; esac\nexec cc \"$@\"\n");
    let compiler = format!("sh {}", sandbox.path("cc.sh").display());
    let finished = Finished::of(sandbox.command("compile work/spec.yaml").env("CC", compiler));
    finished.expect(1).says("ran out of memory").says("SIGKILL");
    assert_eq!(cache_entries(&sandbox).len(), 0);

    sandbox.write("library/late/scale.h", "#error no scale\n");
    for _ in 0..2 {
        tune(&sandbox, "compile_failed").1.says("#error no scale");
        assert_eq!(cache_entries(&sandbox).len(), 2);
    }
}

#[test]
fn a_header_edited_in_mid_run_leaves_no_wrong_binary() {
    let sandbox = project();
    let header = sandbox.path("library/late/scale.h");
    let edit = format!("echo '#define SCALE 30' > {}", header.display());
    sandbox.write(
        "cc.sh",
        format!("case \"$*\" in *-shared*) $KEEP || {edit} ;; esac\nexec cc \"$@\"\n"),
    );
    let tune = |keep_header: &str| {
        let mut command =
            sandbox.command("tune work/spec.yaml --output run --fresh --compile-jobs 1");
        command.env("CC", format!("sh {}", sandbox.path("cc.sh").display()));
        Finished::of(command.env("CPATH", header.parent().unwrap()).env("KEEP", keep_header));
        outcomes(&sandbox, "run")
    };
    assert_eq!(tune("false"), ["wrong_output"; 2]);
    sandbox.write("library/late/scale.h", "#define SCALE 1\n");
    assert_eq!(tune("true"), ["ok"; 2]);
}

#[test]
fn a_compiler_whose_own_program_is_killed_ran_out_of_memory() {
    let sandbox = project();
    sandbox.write(
        "killed.sh",
        "case \"$*\" in *configuration.c*) kill -KILL $$ ;; esac\nexec \"$@\"\n",
    );
    let compiler = format!("gcc -wrapper sh,{}", sandbox.path("killed.sh").display());
    let finished = Finished::of(sandbox.command("compile work/spec.yaml").env("CC", compiler));
    finished.expect(1).says("ran out of memory").says("--mem");
    assert_eq!(cache_entries(&sandbox).len(), 0);
}

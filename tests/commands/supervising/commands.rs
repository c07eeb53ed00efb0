//! Specs that tune a program.

use serde_json::json;

use super::*;

const TUNE: &str = "python-free spec.yaml --output out --json --finalists 0";

fn sandbox_with(script: &str, more_spec: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("program.sh", script);
    sandbox.write("spec.yaml", more_spec);
    sandbox
}

#[test]
fn a_printed_number_is_found_before_or_after_megabytes_of_other_output() {
    let noise = "yes 'some other line' | head -n 200000";
    let script =
        format!("echo early=$1; echo late=0; {noise}; {noise} >&2; printf late=$(($1 * 2))");
    let spec = "command: [sh, program.sh, '{x}']\nparameters: {x: [3, 4]}\n\
                metrics: {early: {regex: 'early=(\\d+)'}, late: {regex: 'late=(\\d+)'}, \
                both: early + late}\nobjective: {maximize: both}";
    let summary = sandbox_with(&script, spec).run(TUNE).expect(0).json();
    assert_eq!(summary["best"], json!({"parameters": {"x": 4}, "objective": 12.0}));
}

#[test]
fn configurations_with_the_same_build_share_its_directory() {
    let sandbox = sandbox_with(
        r#"test "$(cat "$1/tile")" = "$2" && echo run >>runs"#,
        "build: [sh, build.sh, '{build_dir}', '{tile}']\n\
         command: [sh, program.sh, '{build_dir}', '{tile}', '{threads}']\n\
         parameters: {tile: [1, 2, 13], threads: [1, 2]}\niterations: 3",
    );
    let build = r#"echo "[$CUDA_VISIBLE_DEVICES]" >>builds; echo $2 >"$1/tile"
                   [ $2 != 13 ] || { echo too large; exit 1; }"#;
    sandbox.write("build.sh", build);
    let summary = sandbox.run(TUNE).expect(0).json();
    assert_eq!(summary["outcomes"], json!({"ok": 4, "compile_failed": 2}));
    assert_failure(&failures(&sandbox)[0], "compile_failed", &["too large"]);
    assert_eq!(sandbox.read("builds"), "[]\n".repeat(3));
    assert_eq!(sandbox.read("runs").lines().count(), 4 * 3);
    let results = sandbox.export("out");
    let timed = results.iter().find(|result| result["outcome"] == "ok").unwrap();
    assert_eq!(timed["samples"].as_array().unwrap().len(), 3);
}

#[test]
fn each_way_of_failing_has_its_outcome() {
    let sandbox = sandbox_with(
        "case $1 in exit) echo bad tile >&2; exit 2;; abort) kill -ABRT $$;; \
         hang) echo stuck >&2; sleep 600;; esac",
        "command: ['{program}', program.sh, '{how}']\ntimeout: 2s\n\
         parameters: {program: [sh, ./absent], how: [well, exit, abort, hang]}\n\
         restrictions: [program == 'sh' or how == 'well']",
    );
    sandbox.run(TUNE).expect(0);
    let failures = failures(&sandbox);
    let of = |how: &str| failures.iter().find(|it| it["parameters"]["how"] == how).unwrap();
    assert_failure(of("exit"), "failed", &["status 2", "bad tile"]);
    assert_failure(of("abort"), "crashed", &["SIGABRT"]);
    assert_failure(of("hang"), "timed_out", &["stuck"]);
    assert_failure(of("well"), "launch_failed", &["./absent"]);
    assert_eq!(sandbox.processes(), [0_u32; 0]);
}

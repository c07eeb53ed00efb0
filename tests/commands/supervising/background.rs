//! A program is over when its background work is.

use super::*;

const RUN: &str = "run jobs --output out --json";
const TUNE: &str = "tune spec.yaml --output out --json";

#[test]
fn background_work_is_waited_for_and_its_failure_counts() {
    let sandbox = Sandbox::new();
    let lines = [
        "(sleep 0.5; echo saved) &",
        "setsid sh -c '(sleep 0.5; echo saved) &'",
        "sleep 600 & kill $!; echo saved 2> >(grep absent)",
        "(sleep 3; exit 7) &",
    ];
    sandbox.write("jobs", lines.join("\n"));
    let summary = sandbox.run(&format!("{RUN} --parallel 4")).expect(1).json();
    assert_eq!(summary["outcomes"], serde_json::json!({"ok": 3, "failed": 1}));
    assert!((0..3).all(|job| sandbox.read(&format!("out/logs/{job}.out")) == "saved\n"));
    assert_failure(&failures(&sandbox)[0], "failed", &["background work", "status 7"]);
}

#[test]
fn background_work_that_fails_at_once_counts_too() {
    let sandbox = Sandbox::new();
    let lines = [
        "(sleep 0.3; exit 1) &",
        "(sleep 0.3; ./missing) & true",
        "sh -c 'sleep 0.3; kill -ABRT $$' & true",
        "yes | (sleep 0.3; head -1) &",
    ];
    sandbox.write("jobs", lines.join("\n"));
    let summary = sandbox.run(&format!("{RUN} --parallel 4")).expect(1).json();
    assert_eq!(summary["outcomes"], serde_json::json!({"ok": 1, "failed": 2, "crashed": 1}));
}

#[test]
fn a_helper_that_never_ends_is_named_and_can_be_ended_with_its_job() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs", "sleep 600 & #ktune timeout=4s");
    sandbox.run(RUN).expect(1).says("waits for what it left running: `sleep`");
    assert_failure(&failures(&sandbox)[0], "timed_out", &["`sleep`"]);

    sandbox.write("setting", "sleep 600 & #ktune background=end");
    sandbox.write("t.csv", "ktune_background\nend");
    sandbox.write("spec.yaml", "command: [sh, jobs]\nparameters: {x: [1]}\nbackground: end");
    for way in ["run jobs --background end", "run setting", "run --table t.csv", "tune spec.yaml"] {
        let command = if way.contains("table") { "-- sh jobs" } else { "" };
        sandbox.run(&format!("{way} --output out --fresh {command}")).expect(0);
        assert_failure(&sandbox.export("out")[0], "ok", &["was ended"]);
        assert_eq!(sandbox.processes(), [0_u32; 0]);
    }
}

#[test]
fn a_build_waits_for_its_work_but_not_for_its_server() {
    let sandbox = Sandbox::new();
    let build = "[ -e server ] || { setsid sleep 600 & echo $! >server; }\n\
                 (sleep 0.3; kill -0 $(cat server) && echo rate=$2 >$1/rate) &";
    sandbox.write("build.sh", build);
    sandbox.write("run.sh", "(sleep 0.3; cat $1/rate) &");
    sandbox.write(
        "spec.yaml",
        "build: [sh, build.sh, '{build_dir}', '{x}']\ncommand: [sh, run.sh, '{build_dir}']\n\
         parameters: {x: [1, 2]}\nmetrics: {rate: {regex: 'rate=(\\d+)'}}\n\
         objective: {maximize: rate}",
    );
    let summary = sandbox.run(&format!("{TUNE} --compile-jobs 1")).expect(0).json();
    assert_eq!(summary["outcomes"], serde_json::json!({"ok": 2}));
    assert!(sandbox.export("out").iter().all(|result| result["time"].as_f64() >= Some(300.0)));
    assert_eq!(sandbox.processes(), [0_u32; 0]);
}

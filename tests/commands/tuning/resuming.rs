use serde_json::json;

use super::*;

const TUNE: &str = "tune spec.yaml --output run --json";

#[test]
fn a_rerun_measures_nothing_and_names_the_same_winner() {
    let sandbox = Sandbox::new();
    kernel(&sandbox, "if (x == 7) *(volatile int *)0 = 1; return 1 + abs(x - 4) * 0.01f;");
    spec(&sandbox, "range(10)", "");
    let first = sandbox.run(TUNE).expect(0).json();
    assert_eq!(first["outcomes"], json!({"ok": 9, "crashed": 1}));
    assert_eq!(first["best"], json!({"parameters": {"x": 4}, "objective": 1.0}));
    take_calls(&sandbox);
    let second = sandbox.run(TUNE).expect(0).json();
    assert_eq!((counts(&second), take_calls(&sandbox)), ((0, 10), vec![]));
    assert_eq!((&second["best"], &second["outcomes"]), (&first["best"], &first["outcomes"]));
}

#[test]
fn any_change_that_matters_is_named_and_reuses_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("scale.h", "#define SCALE 1\n");
    kernel(&sandbox, "#include \"scale.h\"\nreturn SCALE * (1 + x);");
    spec(&sandbox, "range(2)", "");
    sandbox.run(TUNE).expect(0);
    let changes = [
        ("work.c", "(1 + x)", "(2 + x)", "work.c"),
        ("scale.h", "1", "3", "scale.h"),
        ("spec.yaml", "file: work.c", "file: work.c, options: [-O1]", "options"),
        ("spec.yaml", "size: 8", "size: 16", "argument out"),
    ];
    for (file, old, new, named) in changes {
        sandbox.write(file, sandbox.read(file).replace(old, new));
        let rerun = sandbox.run(TUNE).expect(0).says("changed since the last run").says(named);
        assert_eq!(counts(&rerun.json()), (2, 0), "after changing {named}");
    }
    assert_eq!(sandbox.export("run")[0]["objective"].as_f64().map(|time| time % 3.0), Some(0.0));
}

#[test]
fn results_survive_more_values_fewer_values_and_another_objective() {
    let sandbox = Sandbox::new();
    kernel(&sandbox, "return 1 + x;");
    let tune = |values, more| {
        spec(&sandbox, values, more);
        let tally = sandbox.run(TUNE).expect(0).json();
        (counts(&tally), tally["best"]["parameters"]["x"].as_u64().unwrap())
    };
    assert_eq!(tune("[1, 2]", ""), ((2, 0), 1));
    assert_eq!(tune("[3, 2, 1, 0]", ""), ((2, 2), 0));
    assert_eq!(tune("[2, 3]", ""), ((0, 2), 2));
    assert_eq!(sandbox.export("run").len(), 2);
    let slowest = "metrics: {twice: 2 * time}\nobjective: {maximize: twice}\n";
    assert_eq!(tune("range(4)", slowest), ((0, 4), 3));
    let mut objectives: Vec<f64> =
        sandbox.export("run").iter().map(|task| task["objective"].as_f64().unwrap()).collect();
    objectives.sort_by(f64::total_cmp);
    assert_eq!(objectives, [2.0, 4.0, 6.0, 8.0]);
}

#[test]
fn a_torn_result_is_the_only_one_measured_again() {
    let sandbox = Sandbox::new();
    kernel(&sandbox, "return 1 + x;");
    spec(&sandbox, "range(5)", "iterations: 1\nfinalists: 0\nverify: none\n");
    sandbox.run(TUNE).expect(0);
    let lost = sandbox.export("run")[4]["parameters"]["x"].as_u64().unwrap() as u32;
    let journal = sandbox.read("run/journal.jsonl");
    let last_result = journal.rfind("\"result\"").unwrap();
    let its_end = last_result + journal[last_result..].find('\n').unwrap() + 1;
    sandbox.write("run/journal.jsonl", &journal[..its_end - 30]);
    take_calls(&sandbox);
    let rerun = sandbox.run(TUNE).expect(0).says("torn");
    assert_eq!(counts(&rerun.json()), (1, 4));
    assert!(take_calls(&sandbox).iter().all(|&x| x == lost));
}

#[test]
fn a_budget_counts_what_the_journal_holds_and_fresh_starts_over() {
    let sandbox = Sandbox::new();
    kernel(&sandbox, "return 1 + x;");
    spec(&sandbox, "range(50)", "strategy: {name: random_sample, seed: 3}\n");
    let tune = |more| counts(&sandbox.run(&format!("{TUNE} {more}")).expect(0).json());
    assert_eq!(tune("--max-evaluations 2"), (2, 0));
    assert_eq!(tune("--max-evaluations 5"), (3, 2));
    assert_eq!(tune("--max-evaluations 1 --fresh"), (1, 0));
    let names =
        std::fs::read_dir(sandbox.path("run")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().ends_with(".jsonl")).count(), 2);
}

#[test]
fn what_timed_out_gets_another_try_under_a_longer_timeout() {
    let sandbox = Sandbox::new();
    let gate = sandbox.path("gate");
    kernel(&sandbox, &format!("while (access({gate:?}, F_OK)) usleep(1000); return 1;"));
    let tune = |timeout: &str, code| {
        spec(&sandbox, "[1]", &format!("timeout: {timeout}\n"));
        let tally = sandbox.run(TUNE).expect(code).json();
        (counts(&tally), tally["outcomes"].clone())
    };
    assert_eq!(tune("300ms", 1), ((1, 0), json!({"timed_out": 1})));
    sandbox.write("gate", "");
    assert_eq!(tune("300ms", 1), ((0, 1), json!({"timed_out": 1})));
    assert_eq!(tune("100s", 0), ((1, 0), json!({"ok": 1})));
}

//! With no reference, the configurations' outputs are compared with one another.

use serde_json::json;

use super::tuning::{Results, Tuning};

const ARGUMENTS: &str = "
arguments:
  - {name: out, type: f32, size: 5000}
  - {name: extra, type: i32, size: 4}
  - {name: in, type: f32, size: 5000, fill: random}
";

/// The kernel doubles its input and then does `afterwards`. Its time grows with `x`, which is an
/// argument, so that it is compiled once.
fn doubling(count: u32, afterwards: &str, more: &str) -> Tuning {
    let source = format!(
        "float k(float *out, int *extra, float *in, int mode) {{
             for (int i = 0; i < 5000; i++) out[i] = 2 * in[i];
             {afterwards};
             return 1 + mode;
         }}"
    );
    let spec = format!(
        "kernel: {{name: k, file: k.c, returns_time: true}}\nparameters: {{x: range({count})}}\n\
         {ARGUMENTS}  - {{name: mode, type: i32, value: x}}\n{more}"
    );
    Tuning::new("k.c", &source, &spec)
}

fn winner(tuning: &mut Tuning) -> u64 {
    tuning.finish().expect(0).json()["best"]["parameters"]["x"].as_u64().unwrap()
}

#[test]
fn one_wrong_element_in_any_buffer_is_found() {
    let faults =
        "if (mode == 1) out[4999] = 0; if (mode == 3) extra[2] = 1; if (mode == 4) in[7] = 9";
    doubling(7, faults, "")
        .results()
        .are("ok wrong_output ok wrong_output wrong_output ok ok")
        .says(1, "out[4999] is 0")
        .says(3, "extra[2] is 1, expected 0")
        .says(4, "in[7] is 9");
}

#[test]
fn wrong_configurations_that_come_first_and_agree_do_not_win() {
    for finalists in ["", "finalists: 3"] {
        let mut tuning = doubling(7, "if (mode < 3) out[0] = 0", finalists);
        assert_eq!(winner(&mut tuning), 3);
        let outcomes = "wrong_output wrong_output wrong_output ok ok ok ok";
        Results::of(&tuning.sandbox).are(outcomes).says(0, "out[0] is 0");
        let again = tuning.finish().expect(0).json();
        assert_eq!(
            (&again["evaluated"], &again["best"]["parameters"]["x"]),
            (&json!(0), &json!(3))
        );
        assert_eq!(again["outcomes"], json!({"ok": 4, "wrong_output": 3}));
    }
}

#[test]
fn a_search_that_sees_mostly_wrong_configurations_does_not_make_them_the_majority() {
    let mut tuning = doubling(200, "if (mode < 20) out[0] = 0", "");
    tuning.command.args(["--max-evaluations", "22"]);
    assert_eq!(winner(&mut tuning), 20);
}

#[test]
fn results_of_an_earlier_run_can_be_outvoted() {
    let mut tuning = doubling(9, "if (mode < 2) out[0] = 0", "");
    let first = "tune spec.yaml --output out --strategy brute_force --max-evaluations 2";
    tuning.sandbox.run(first).expect(0);
    let tally = tuning.finish().expect(0).json();
    assert_eq!(tally["outcomes"], json!({"ok": 7, "wrong_output": 2}));
    assert_eq!((&tally["reused"], &tally["best"]["parameters"]["x"]), (&json!(2), &json!(2)));
}

#[test]
fn results_of_runs_that_shared_no_configuration_are_compared() {
    let mut tuning = doubling(5, "if (mode < 2) out[0] = 0", "");
    let spec = tuning.sandbox.read("spec.yaml");
    for (values, best) in [("[0, 1]", 0), ("[2, 3, 4]", 2), ("range(5)", 2), ("range(5)", 2)] {
        tuning.sandbox.write("spec.yaml", spec.replace("range(5)", values));
        assert_eq!(winner(&mut tuning), best, "{values}");
    }
    Results::of(&tuning.sandbox).are("wrong_output wrong_output ok ok ok");
}

#[test]
fn outvoted_results_stay_out_if_the_run_is_killed_before_they_are_marked() {
    let mut tuning = doubling(7, "if (mode < 3) out[0] = 0", "");
    tuning
        .sandbox
        .run("tune spec.yaml -o out --strategy brute_force --max-evaluations 3")
        .expect(0);
    assert_eq!(winner(&mut tuning), 3);
    let journal = tuning.sandbox.read("out/journal.jsonl");
    let is_kept = |line: &&str| !line.contains(r#""outcome":"wrong_output""#);
    let kept: String = journal.split_inclusive('\n').filter(is_kept).collect();
    assert!(kept.len() < journal.len());
    tuning.sandbox.write("out/journal.jsonl", kept);
    assert_eq!(winner(&mut tuning), 3);
    Results::of(&tuning.sandbox).are("wrong_output wrong_output wrong_output ok ok ok ok");
}

#[test]
fn another_order_of_summation_passes() {
    let source = "void k(float *sum, const float *in) {
        float parts[ways] = {0};
        for (int i = 0; i < 1 << 20; i++) parts[i % ways] += in[i];
        for (int i = 0; i < ways; i++) *sum += parts[i];
    }";
    for fill in ["random", "normal"] {
        let spec = format!(
            "kernel: {{name: k, file: k.c}}\nparameters: {{ways: [1, 7, 512]}}\niterations: 1\n\
             arguments: [{{type: f32, size: 1}}, {{type: f32, size: 2 ** 20, fill: {fill}}}]"
        );
        Tuning::new("k.c", source, &spec).results().are("ok ok ok");
    }
}

#[test]
fn with_no_majority_the_run_stops_early_and_each_cure_works() {
    let partial_sums = "extra[0] = mode % 50";
    let mut tuning = doubling(1000, partial_sums, "");
    let stopped = tuning.finish().expect(1).says("contents of `extra`").says("`output: false`");
    let tally = stopped.says("--no-verify").json();
    assert!(tally["best"].is_null() && tally["evaluated"].as_u64().unwrap() < 100, "{tally}");
    tuning.sandbox.run("export out --format header").expect(1);
    tuning.finish().expect(1).says("contents of `extra`");

    let mut tuning = doubling(4, "extra[0] = mode; if (mode == 0) out[0] = 0", "");
    let spec = tuning.sandbox.read("spec.yaml");
    tuning.sandbox.run("tune spec.yaml -o a --no-verify").expect(0).says("were not checked");
    tuning.sandbox.write("spec.yaml", format!("{spec}verify: none\n"));
    assert_eq!(winner(&mut tuning), 0);
    tuning.sandbox.write("spec.yaml", spec.replace("size: 4}", "size: 4, output: false}"));
    assert_eq!(winner(&mut tuning), 1);
}

#[test]
fn an_even_split_and_random_outputs_are_no_majority() {
    doubling(6, "if (mode % 2) out[0] = 0", "").finish().expect(1).says("contents of `out`");
    let mut tuning = doubling(4, "extra[0] = getpid()", "");
    let source = tuning.sandbox.read("k.c");
    tuning.sandbox.write("k.c", format!("#include <unistd.h>\n{source}"));
    tuning.finish().expect(1).says("contents of `extra`");
}

#[test]
fn beside_expected_values_other_buffers_are_compared_if_they_can_be() {
    let with_expected = |afterwards| {
        let mut tuning = doubling(4, afterwards, "");
        let spec = tuning.sandbox.read("spec.yaml").replace("size: 4}", "size: 4, expected: 0}");
        tuning.sandbox.write("spec.yaml", spec);
        tuning.results()
    };
    with_expected("if (mode == 2) out[0] = 0").are("ok ok wrong_output ok");
    with_expected("out[0] = mode; extra[0] = mode == 1").are("ok wrong_output ok ok");
}

#[test]
fn a_buffer_that_is_padded_by_a_parameter_is_compared_as_far_as_it_goes() {
    let source =
        "void k(int *out) { for (int i = 0; i < 100 + pad; i++) out[i] = i + (pad == 2); }";
    let spec = "kernel: {name: k, file: k.c}\nparameters: {pad: [3, 2, 1, 9]}\n\
                arguments: [{name: out, type: i32, size: 100 + pad}]";
    Tuning::new("k.c", source, spec).results().are("ok wrong_output ok ok");
}

#[test]
fn the_summary_and_the_report_say_how_the_winner_was_checked() {
    let tuning = doubling(3, "", "");
    let sentence = "agree with those of 2 other configurations";
    tuning.sandbox.run("tune spec.yaml -o out").expect(0).says(sentence);
    assert!(tuning.sandbox.read("out/report.html").contains(sentence));
    tuning.sandbox.run("once spec.yaml").expect(0).says("no other configuration to compare");
}

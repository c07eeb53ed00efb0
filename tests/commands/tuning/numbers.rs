//! Numbers that a tuned program prints.

use super::*;

/// Configuration 1 prints 950.0, and configuration 2 prints that and then `last`.
fn tune(last: &str) -> (Sandbox, crate::support::Finished) {
    let sandbox = Sandbox::new();
    sandbox.write("solver", format!("echo rate=950.0; [ $1 = 1 ] || echo 'rate={last}'"));
    let spec = "command: [sh, solver, '{x}']\nparameters: {x: [1, 2]}\n\
                metrics: {rate: {regex: 'rate=([0-9.]+)'}}\nobjective: {maximize: rate}";
    sandbox.write("spec.yaml", spec);
    let finished = sandbox.run("tune spec.yaml -o run --json");
    (sandbox, finished)
}

#[test]
fn a_number_that_the_pattern_cuts_short_counts_whole() {
    assert_eq!(tune("2.4e+06").1.expect(0).json()["best"]["objective"], 2.4e6);
}

#[test]
fn an_ambiguous_number_ends_the_run() {
    tune("1,234").1.expect(2).says("`1,234`");
}

#[test]
fn a_last_value_of_nan_fails_its_configuration() {
    let (sandbox, finished) = tune("nan");
    assert_eq!(finished.expect(0).json()["outcomes"]["failed"], 1);
    assert!(sandbox.read("run/journal.jsonl").contains("printed as `nan`"));
}

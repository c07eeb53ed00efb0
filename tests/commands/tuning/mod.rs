//! Whole runs: resuming, budgets, signals and finalists.

mod batches;
mod commands;
mod conditions;
mod duplicates;
mod examples;
mod finals;
mod numbers;
mod released;
mod replay;
mod resuming;
mod stopping;

use serde_json::Value;

use crate::support::Sandbox;

/// A host kernel that notes each `x` it is called with in `calls`, and then does `body`. It gives
/// its own time, so that no test depends on the machine's load.
fn kernel(sandbox: &Sandbox, body: &str) {
    let calls = sandbox.path("calls");
    let source = format!(
        "#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n\
         float work(float *out) {{\n\
             FILE *log = fopen({calls:?}, \"a\");\n\
             fprintf(log, \"%d\\n\", x);\n\
             fclose(log);\n\
         {body}\n}}\n"
    );
    sandbox.write("work.c", source);
}

fn spec(sandbox: &Sandbox, values: &str, more: &str) {
    let text = format!(
        "kernel: {{name: work, file: work.c, returns_time: true}}\n\
         parameters: {{x: '{values}'}}\n\
         arguments:\n  - {{name: out, type: f32, size: 8}}\n{more}"
    );
    sandbox.write("spec.yaml", text);
}

/// The `x` of each call since the last look.
fn take_calls(sandbox: &Sandbox) -> Vec<u32> {
    let text = std::fs::read_to_string(sandbox.path("calls")).unwrap_or_default();
    sandbox.write("calls", "");
    text.lines().map(|line| line.parse().unwrap()).collect()
}

/// `evaluated` and `reused`.
fn counts(tally: &Value) -> (u64, u64) {
    (tally["evaluated"].as_u64().unwrap(), tally["reused"].as_u64().unwrap())
}

fn verdict(sandbox: &Sandbox, directory: &str) -> Value {
    let journal = sandbox.read(&format!("{directory}/journal.jsonl"));
    let mut lines = journal.lines().rev().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.find_map(|line| line.get("verdict").cloned()).unwrap()
}

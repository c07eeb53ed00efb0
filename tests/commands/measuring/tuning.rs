//! Tunes a small kernel and reads back each configuration's result. The GPU tests share it.

use std::process::Command;

use serde_json::Value;

use crate::support::{Finished, Sandbox};

pub struct Tuning {
    pub sandbox: Sandbox,
    pub command: Command,
}

/// In the order of their parameters' values.
pub struct Results(pub Vec<Value>);

impl Tuning {
    /// The search is by brute force, with no finalists unless the spec names some.
    pub fn new(file: &str, source: &str, spec: &str) -> Self {
        let sandbox = Sandbox::new();
        let finalists = if spec.contains("finalists:") { "" } else { "finalists: 0" };
        sandbox.write(file, source);
        sandbox.write("spec.yaml", format!("{spec}\n{finalists}\n"));
        let command = sandbox.command("tune spec.yaml --output out --strategy brute_force --json");
        Self { sandbox, command }
    }

    pub fn finish(&mut self) -> Finished {
        Finished::of(&mut self.command)
    }

    /// Of a run that finds a winner.
    #[track_caller]
    pub fn results(&mut self) -> Results {
        self.finish().expect(0);
        Results::of(&self.sandbox)
    }
}

impl Results {
    pub fn of(sandbox: &Sandbox) -> Self {
        let mut rows = sandbox.export("out");
        rows.sort_by_key(|row| {
            let values = row["parameters"].as_object().unwrap().values();
            values.map(Value::as_i64).collect::<Vec<_>>()
        });
        Self(rows)
    }

    /// Their outcomes, with spaces between.
    #[track_caller]
    pub fn are(self, outcomes: &str) -> Self {
        let found: Vec<_> = self.0.iter().map(|row| row["outcome"].as_str().unwrap()).collect();
        let messages: Vec<_> = self.0.iter().map(|row| &row["message"]).collect();
        assert_eq!(found.join(" "), outcomes, "{messages:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, at: usize, text: &str) -> Self {
        let message = self.0[at]["message"].as_str().unwrap_or_default();
        assert!(message.contains(text), "{text:?} is not in {message:?}");
        self
    }

    #[track_caller]
    pub fn reading(&self, at: usize, name: &str) -> f64 {
        let row = &self.0[at];
        let value = row["metrics"][name].as_f64().or(row[name].as_f64());
        value.unwrap_or_else(|| panic!("no {name} in {row}"))
    }

    pub fn samples(&self, at: usize) -> usize {
        self.0[at]["samples"].as_array().unwrap().len()
    }
}

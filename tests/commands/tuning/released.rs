//! Runs that a released version left unfinished still open, report and resume.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::json;

use super::*;
use crate::support::{Finished, project_path};

fn copy_of_the_fixture() -> Sandbox {
    let sandbox = Sandbox::new();
    let fixture = project_path("tests/fixtures/release-0.1.0/.");
    assert!(
        Command::new("cp").arg("-r").arg(fixture).arg(sandbox.root()).status().unwrap().success()
    );
    sandbox
}

fn records(journal: &str) -> impl Iterator<Item = Value> {
    journal.lines().map(|line| serde_json::from_str(line).unwrap())
}

fn tag(value: &Value) -> Value {
    blake3::hash(value.to_string().as_bytes()).to_hex()[..16].into()
}

/// Puts this machine's processor and compiler in a journal, since results hold only for those.
fn move_to_this_machine(sandbox: &Sandbox, run: &str) {
    sandbox.run(&format!("tune {run}.yaml --output here-{run} --max-evaluations 1")).expect(0);
    let ours = sandbox.read(&format!("here-{run}/journal.jsonl"));
    let find = |path: &str| records(&ours).find_map(|line| line.pointer(path).cloned());
    let model = find("/result/class/model").unwrap().to_string();
    let stored = sandbox.read(&format!("{run}/journal.jsonl")).replace("\"AMD EPYC\"", &model);
    let (mut journal, mut inputs) = (String::new(), None);
    for mut line in records(&stored) {
        if let Some(version) = line.pointer_mut("/start/inputs/compiler version") {
            *version = find("/start/inputs/compiler version").unwrap();
        }
        inputs = line.pointer("/start/inputs").map(tag).or(inputs);
        if let Some(inputs) = &inputs {
            line["inputs"] = inputs.clone();
        }
        if let (Some(entry), Some(_)) = (line.get("result"), line.get("task")) {
            let parameters = BTreeMap::from_iter(entry["parameters"].as_object().unwrap());
            line["task"] = tag(&json!([parameters, "", entry["class"]]));
        }
        line.as_object_mut().unwrap().shift_remove("crc");
        let text = line.to_string();
        let body = text.strip_suffix('}').unwrap();
        journal += &format!("{body},\"crc\":\"{:08x}\"}}\n", crc32fast::hash(body.as_bytes()));
    }
    sandbox.write(&format!("{run}/journal.jsonl"), journal);
}

#[test]
fn they_open_and_report_as_they_are() {
    let sandbox = copy_of_the_fixture();
    for (run, tasks) in [("kernel", 4), ("program", 2), ("batch", 3)] {
        let status = sandbox.run(&format!("status {run} --json")).expect(0);
        assert_eq!((counts(&status.json()), status.stderr.as_str()), ((tasks, 0), ""));
        assert_eq!(sandbox.export(run).len() as u64, tasks);
        sandbox.run(&format!("report {run}")).expect(0);
    }
    assert!(sandbox.read("batch/report.html").contains("third, ready"));
    sandbox.run("export kernel --format header").expect(0).says("#define unroll 2");
}

#[test]
fn a_kernel_resumes_and_its_unverified_winner_is_found_out() {
    let sandbox = copy_of_the_fixture();
    move_to_this_machine(&sandbox, "kernel");
    for expected in [(2, 4), (0, 6)] {
        let tally = sandbox.run("tune kernel.yaml --output kernel --json").expect(0).json();
        assert_eq!((counts(&tally), &tally["best"]["parameters"]["unroll"]), (expected, &json!(6)));
        assert_eq!(tally["outcomes"], json!({"ok": 5, "wrong_output": 1}));
        assert_eq!(sandbox.export("kernel").len(), 6);
    }
}

#[test]
fn a_program_resumes() {
    let sandbox = copy_of_the_fixture();
    move_to_this_machine(&sandbox, "program");
    let tally = sandbox.run("tune program.yaml --output program --json").expect(0).json();
    assert_eq!((counts(&tally), &tally["best"]["objective"]), ((2, 2), &json!(4.0)));
}

#[test]
fn a_batch_resumes_and_keeps_its_logs() {
    let sandbox = copy_of_the_fixture();
    let mut command = sandbox.command("run jobs.txt --output batch --json");
    assert_eq!(counts(&Finished::of(command.env("READY", "yes")).expect(0).json()), (1, 2));
    assert_eq!(sandbox.read("batch/logs/1.out"), "second\n");
    assert_eq!(sandbox.read("batch/logs/2.out"), "third, ready: yes\n");
}

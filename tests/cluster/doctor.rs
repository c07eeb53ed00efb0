//! `doctor` on a login node.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::lab::Lab;
use crate::stopping::launcher;
use crate::support::wait_until;
use crate::workload::send;

fn check<'a>(report: &'a Value, subject: &str) -> &'a Value {
    report["checks"].as_array().unwrap().iter().find(|check| check["subject"] == subject).unwrap()
}

#[test]
fn each_node_reports_what_it_got_and_whether_it_reaches_the_driver() {
    let Some(lab) = Lab::up(3, 4, &[]) else { return };
    lab.control("on node3 ip route add blackhole 10.77.0.1");
    let ended = lab.run("ktune-slurm doctor --json --connect-timeout 8s --gpus-per-node 2");
    let cluster = &ended.expect(1).says("node3: link").json()["cluster"];
    let nodes = cluster["nodes"].as_array().unwrap();
    let reached = nodes.iter().map(|node| json!([node["node"], node["reaches_driver"]]));
    assert_eq!(
        Value::from_iter(reached),
        json!([["node1", true], ["node2", true], ["node3", false]])
    );
    for node in nodes {
        assert_eq!(node["allocated_cores"], 8);
        assert_eq!(node["gpus"].as_array().unwrap().len(), 2);
        assert!((1..=16 << 30).contains(&node["memory"].as_u64().unwrap()));
        assert_eq!(node["reaches_login_node"], true);
        assert_eq!(check(node, "MPS")["status"], "missing");
    }
    lab.wait_for_empty_queue();
    lab.assert_clean(3);

    lab.run("ktune-slurm doctor -N1").expect(0).says("node1: ").says("1 GPU, ").says("joined");
}

#[test]
fn a_job_that_does_not_start_is_given_up_and_never_left_behind() {
    let Some(lab) = Lab::up(1, 1, &[]) else { return };
    let other = lab.sbatch("--exclusive", "sleep 600");
    wait_until("it runs", || lab.job_field(&other, "JobState") == "RUNNING");
    let queued = || lab.run("squeue -h -t PENDING -o %j").expect(0).stdout;

    let report = lab.run("ktune-slurm doctor --json --wait 1s").expect(0).json();
    assert!(check(&report["cluster"], "job")["cure"].as_str().unwrap().contains("--wait"));
    assert_eq!(queued(), "");

    let mut doctor = lab.start("ktune-slurm doctor --wait 1h; true");
    doctor.runs_until("its job waits", || queued().contains("ktune-doctor"));
    send(launcher(&lab), Signal::SIGKILL);
    wait_until("its job is gone", || queued().is_empty());
    assert_eq!(lab.run("ktune-slurm doctor --json --local").json()["cluster"], Value::Null);
}

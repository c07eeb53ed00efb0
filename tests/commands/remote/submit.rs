//! The scripts that `submit` writes.

use std::process::Command;

use crate::support::{Finished, Sandbox};

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["a.yaml", "b.yaml"] {
        sandbox.write(name, "command: [echo, '{x}']\nparameters: {x: [1, 2]}\n");
    }
    sandbox
}

/// Without `sinfo`, so that no cluster of this machine is asked.
fn submit(sandbox: &Sandbox, arguments: &str) -> Finished {
    Finished::of(sandbox.command(&format!("submit {arguments}")).env("PATH", sandbox.root()))
}

#[test]
fn options_reach_the_script() {
    let sandbox = sandbox();
    let options = "--seed 3 -N4 --gpus-per-node a100:2 -t 26h --sbatch=--qos=long -A lab -vv";
    let mut script = submit(&sandbox, &format!("a.yaml --dry-run {options}")).expect(0);
    let directives =
        ["nodes=4", "gres=gpu:a100:2", "time=1-02:00:00", "qos=long", "account=lab", "no-kill"];
    for directive in directives.into_iter().chain(["cpus-per-task=16", "mem-per-cpu=2048M"]) {
        script = script.says(&format!("\n#SBATCH --{directive}\n"));
    }
    let script = script.says("--seed=3").says("--verbose --verbose");
    assert!(!script.stdout.contains("dry-run"));

    let both = submit(&sandbox, "--dry-run --requeue --gpus-per-node 0 a.yaml b.yaml").expect(0);
    assert!(!both.stdout.contains("--gres"));
    both.says("--array=0-1").says("#SBATCH --requeue").says("scontrol requeue");
}

#[test]
fn an_option_for_sbatch_replaces_our_way_of_asking_for_the_same() {
    let sandbox = sandbox();
    let script = |options| submit(&sandbox, &format!("a.yaml --dry-run {options}")).expect(0);
    let own = script("--sbatch=--mem=9G --sbatch=--gpus=3").says("--mem=9G").stdout;
    assert!(!own.contains("--mem-per-cpu") && !own.contains("--gres"), "{own}");
    script("--sbatch=--gres=disk:10").says("--gres=disk:10,gpu:1\n");

    let mut at_site = sandbox.command("submit a.yaml --dry-run");
    at_site.env("PATH", sandbox.root()).env("SBATCH_GRES", "disk:10");
    Finished::of(&mut at_site).expect(0).says("--gres=disk:10,gpu:1\n");
}

#[test]
fn a_node_gets_the_gpus_that_the_largest_task_needs() {
    let sandbox = sandbox();
    sandbox.write("jobs", "true\ntrue #ktune gpus=4\n");
    sandbox.write("two.yaml", sandbox.read("a.yaml") + "gpus: 2\n");
    for (work, gpus) in [("run jobs", 4), ("run -- true", 1), ("a.yaml two.yaml", 2)] {
        let directive = format!("#SBATCH --gres=gpu:{gpus}\n");
        submit(&sandbox, &format!("--dry-run {work}")).expect(0).says(&directive);
    }
    let script = submit(&sandbox, "--dry-run run --gpus 0 -- true").expect(0).stdout;
    assert!(!script.contains("--gres"), "{script}");
}

#[test]
fn every_word_of_a_command_survives_the_script() {
    let sandbox = sandbox();
    let words = ["a b", "$(touch oops)", "it's", "--json", "x\n#SBATCH --nodes=9", "", "*"];
    let quoted = shlex::try_join(words).unwrap();
    let arguments = format!("--dry-run -o out run --repeat 1 -- /usr/bin/printf '%s|' {quoted}");
    sandbox.write("job", submit(&sandbox, &arguments).expect(0).stdout);
    let mut script = Command::new("bash");
    Finished::of(script.arg("job").current_dir(sandbox.root()).env_remove("SLURM_JOB_ID"))
        .expect(0);
    assert_eq!(sandbox.read("out/logs/0.out"), words.join("|") + "|");
}

#[test]
fn bad_input_is_refused_before_anything_is_submitted() {
    let sandbox = sandbox();
    sandbox.write("bad.yaml", "command: [echo]\nparameters: {x: [1]}\nrestrictons: []\n");
    let refused = [
        ("bad.yaml", "restrictons"),
        ("a.yaml --strategy nonsense", "nonsense"),
        ("run absent.txt", "absent.txt"),
        ("run -", "standard input"),
        ("a.yaml a.yaml", "twice"),
        ("a.yaml -t 90", "90s"),
        ("a.yaml --requeue -t 2m", "5m"),
        ("a.yaml -J 'x\ntouch oops'", "line"),
        ("a.yaml --sbatch qos=long", "--qos"),
        ("", "spec"),
    ];
    for (arguments, cure) in refused {
        submit(&sandbox, arguments).expect(2).says(cure);
    }
    submit(&sandbox, "a.yaml").expect(1).says("sbatch").says("--dry-run");
}

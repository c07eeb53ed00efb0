//! No process outlives the job that started it.

use std::fs;

use super::*;

/// Leaves processes behind in every way: in the background, in a session of their own, orphaned
/// with no environment, and deaf to TERM. Each writes down its id.
const ESCAPE: &str = r#"
hide() { "$@" sh -c 'echo $$ >>pids; exec sleep 600'; }
hide &
hide setsid &
(hide env -i "PATH=$PATH" setsid &)
(trap '' TERM; hide setsid &)
"#;

fn sandbox_with(jobs: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let all_are_hidden = until("[ \"$(cat pids | wc -l)\" = 4 ]");
    sandbox.write("escape.sh", format!("{ESCAPE}{all_are_hidden}\n: >hidden\n"));
    sandbox.write("jobs", jobs);
    sandbox
}

fn survivors(sandbox: &Sandbox) -> Vec<String> {
    let pids = sandbox.read("pids");
    assert_eq!(pids.lines().count(), 4);
    let is_alive = |pid: &&str| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| words.starts_with(b"sleep"))
    };
    let marked = sandbox.processes().into_iter().map(|pid| pid.to_string());
    pids.lines().filter(is_alive).map(String::from).chain(marked).collect()
}

#[test]
fn what_a_job_leaves_behind_is_gone_before_the_next_job_starts() {
    let check = "test -e hidden && for pid in $(cat pids); do ! kill -0 $pid || exit 1; done";
    let sandbox = sandbox_with(&format!("sh escape.sh\n{check}\n"));
    sandbox.run("run jobs --output out --parallel 1 --scheduler eager --background end").expect(0);
    assert_eq!(survivors(&sandbox), [""; 0]);
}

#[test]
fn a_job_does_not_take_its_neighbours_background_processes_with_it() {
    let waits = format!("{}; sleep 0.3; kill -0 $(cat pids)", until("[ -e other ]"));
    let other = format!("{}; sleep 600 & : >other", until("[ -e hidden ]"));
    let sandbox = sandbox_with(&format!("sh escape.sh; {waits}\n{other}\n"));
    let mut command = sandbox.command("run jobs --output out --parallel 2 --background end");
    Finished::of(command.env("CUDA_VISIBLE_DEVICES", "")).expect(0);
}

#[test]
fn a_job_that_kills_its_parent_is_still_cleaned_up_after() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs", "setsid sleep 600 & kill -9 $PPID; sleep 600\ntrue\n");
    let summary = sandbox.run("run jobs --output out --json --parallel 1").expect(1).json();
    assert_eq!(summary["outcomes"], serde_json::json!({"ok": 1, "crashed": 1}));
    assert_eq!(sandbox.processes(), [0_u32; 0]);
}

#[test]
fn killing_the_agent_leaves_no_process_and_no_file() {
    let sandbox = sandbox_with("sh escape.sh; sleep 600");
    fs::create_dir(sandbox.path("tmp")).unwrap();
    let files = || fs::read_dir(sandbox.path("tmp")).unwrap().count();
    let mut command = sandbox.command("run jobs --output out");
    let mut run = start(&sandbox, command.env("TMPDIR", sandbox.path("tmp")), "hidden");
    assert!(files() > 0 && survivors(&sandbox).len() > 4);
    run.kill().unwrap();
    run.wait().unwrap();
    wait_until("all is gone", || survivors(&sandbox).is_empty() && files() == 0);
}

#[test]
fn killing_the_agent_ends_a_kernel_that_is_spinning() {
    let sandbox = Sandbox::new();
    let sign = sandbox.path("running");
    let source = format!(
        "int pause(void), creat(const char *, unsigned);\n\
         void k(float *out) {{ creat({sign:?}, 0600); for (;;) pause(); }}"
    );
    sandbox.write("k.c", source);
    sandbox.write(
        "spec.yaml",
        "kernel: {name: k, file: k.c}\nparameters: {x: [1]}\n\
         arguments: [{name: out, type: f32, size: 1}]",
    );
    let mut run = start(&sandbox, &mut sandbox.command("python-free spec.yaml"), "running");
    assert!(sandbox.processes().len() > 1);
    run.kill().unwrap();
    run.wait().unwrap();
    wait_until("all is gone", || sandbox.processes().is_empty());
}

//! Kernels that crash, hang or do not compile.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::*;

const TUNE: &str = "python-free spec.yaml --output out --json --finalists 0";

/// A host kernel with `count` values of x, and this code before its work.
fn sandbox_with(code: &str, count: u32, more_spec: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("k.c", format!("void k(float *out) {{\n{code}\nout[0] = x;\n}}\n"));
    let spec = format!(
        "kernel: {{name: k, file: k.c}}\nparameters: {{x: range({count})}}\niterations: 1\n\
         arguments: [{{name: out, type: f32, size: 4, output: false}}]\n{more_spec}\n"
    );
    sandbox.write("spec.yaml", spec);
    sandbox
}

#[track_caller]
fn assert_only_seven_fails(sandbox: &Sandbox, summary: &Value, outcome: &str, says: &[&str]) {
    assert_eq!(summary["outcomes"], json!({"ok": 19, outcome: 1}));
    let [failure] = &failures(sandbox)[..] else { panic!("not one failure") };
    assert_eq!(failure["parameters"]["x"], 7);
    assert_failure(failure, outcome, says);
    assert_eq!(sandbox.processes(), [0_u32; 0]);
}

#[test]
fn a_crash_costs_one_configuration_and_is_not_repeated() {
    let code = r#"extern long write(int, const void *, unsigned long);
                  if (x == 7) { write(2, "last words", 10); *(volatile int *)0 = 1; }"#;
    let sandbox = sandbox_with(code, 20, "");
    let summary = sandbox.run(TUNE).expect(0).json();
    assert_only_seven_fails(&sandbox, &summary, "crashed", &["SIGSEGV", "last words"]);
    let again = sandbox.run(TUNE).expect(0).json();
    assert_eq!((&again["evaluated"], &again["reused"]), (&json!(0), &json!(20)));
}

#[test]
fn a_kernel_that_never_returns_times_out() {
    let code = "extern int pause(void); while (x == 7) pause();";
    let sandbox = sandbox_with(code, 20, "timeout: 2s");
    let summary = sandbox.run(TUNE).expect(0).json();
    assert_only_seven_fails(&sandbox, &summary, "timed_out", &["2s"]);
}

#[test]
fn a_compiler_that_never_returns_times_out_and_is_ended() {
    let sandbox = sandbox_with("", 20, "compile_timeout: 6s");
    // Opening a pipe that nobody writes to blocks for ever.
    let pipe = sandbox.path("pipe");
    Finished::of(Command::new("mkfifo").arg(&pipe)).expect(0);
    let code = format!("#if x == 7\n__asm__(\".include \\\"{}\\\"\");\n#endif", pipe.display());
    sandbox.write("k.c", format!("{code}\n{}", sandbox.read("k.c")));
    let summary = sandbox.run(&format!("{TUNE} --compile-jobs 2")).expect(0).json();
    assert_only_seven_fails(&sandbox, &summary, "timed_out", &["compile_timeout"]);
}

#[test]
fn a_configuration_that_does_not_compile_keeps_its_log() {
    let sandbox = sandbox_with("#if x == 7\n#error seven is unlucky\n#endif", 20, "");
    let summary = sandbox.run(TUNE).expect(0).json();
    assert_only_seven_fails(&sandbox, &summary, "compile_failed", &["seven is unlucky"]);
}

#[test]
fn a_reference_that_cannot_be_built_ends_the_run() {
    let sandbox = sandbox_with("", 3, "verify: {reference: absent}");
    sandbox.write("spec.yaml", sandbox.read("spec.yaml").replace("output: false", "output: true"));
    sandbox.run(TUNE).expect(2).says("reference").says("absent");
}

#[test]
fn a_signal_in_mid_kernel_blames_nothing_and_leaves_nothing() {
    let code = r#"extern int pause(void), creat(const char *, unsigned);
                  if (x == 1) { creat("running", 0600); for (;;) pause(); }"#;
    for everyone_gets_it in [false, true] {
        let sandbox = sandbox_with(code, 2, "timeout: 10m");
        let sign = format!("{:?}", sandbox.path("running"));
        sandbox.write("k.c", sandbox.read("k.c").replace("\"running\"", &sign));
        let run = start(&sandbox, &mut sandbox.command(TUNE), "running");
        let mut pids = if everyone_gets_it { sandbox.processes() } else { Vec::new() };
        pids.retain(|&pid| pid != run.id());
        // One `kill`, children first, as Slurm does it where it tracks processes by their parents.
        let pids: Vec<_> = pids.iter().chain([&run.id()]).map(u32::to_string).collect();
        Finished::of(Command::new("sh").args(["-c", &format!("kill {}", pids.join(" "))]));
        finish(run).expect(3);
        assert_eq!(failures(&sandbox), [Value::Null; 0]);
        assert_eq!(sandbox.processes(), [0_u32; 0]);
    }
}

#[test]
fn a_long_or_missing_tmpdir_works_and_is_left_empty() {
    let sandbox = sandbox_with("", 1, "");
    let long = sandbox.path(&"long ".repeat(40));
    fs::create_dir(&long).unwrap();
    fs::set_permissions(&long, fs::Permissions::from_mode(0o700)).unwrap();
    for directory in [&long, &sandbox.path("missing")] {
        let mut command = sandbox.command(&format!("{TUNE} --fresh --cache-size 0"));
        Finished::of(command.env("TMPDIR", directory)).expect(0);
    }
    assert_eq!(fs::read_dir(&long).unwrap().count(), 0);
}

#[test]
fn a_noexec_tmpdir_is_passed_over() {
    let sandbox = sandbox_with("", 1, "");
    fs::create_dir(sandbox.path("noexec")).unwrap();
    let script = "mount -t tmpfs -o noexec none \"$TMPDIR\" || exit 77; exec \"$@\"";
    let tune = sandbox.command(TUNE);
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]);
    command.arg(tune.get_program()).args(tune.get_args()).current_dir(sandbox.root());
    command.env("TMPDIR", sandbox.path("noexec")).env("KTUNE_CACHE_DIR", sandbox.path("cache"));
    let finished = Finished::of(&mut command);
    if finished.code == Some(77) || finished.stderr.starts_with("unshare:") {
        return crate::support::skip("this user may not mount in a namespace of its own");
    }
    finished.expect(0);
}

//! What jobs use, their limits on memory, their metrics and `--setup`.

use serde_json::json;

use super::*;

const RUN: &str = "run jobs --output out --parallel 2";
const MIB: u64 = 1 << 20;

fn by_number(sandbox: &Sandbox) -> Vec<Value> {
    let mut results = sandbox.export("out");
    results.sort_by_key(|result| result["job"]["number"].as_u64());
    results
}

#[test]
fn a_job_that_passes_its_memory_fails_alone_and_shared_pages_count_once() {
    let sandbox = Sandbox::new();
    let hold = "vec($held, 40 << 20, 8) = 1;";
    let shares = format!(
        "perl -e '{hold} for (1..6) {{ fork or last }} $own = \"x\" x $$; \
         select undef, undef, undef, 0.05 until -e \"over\"; 1 until wait < 0'"
    );
    let copies = format!("perl -e 'fork; fork; {hold} sleep 60'");
    let after = "touch over";
    let jobs = format!("{shares} #ktune mem=100M\n{copies} #ktune mem=100M\n{after}\n");
    sandbox.write("jobs", jobs);
    sandbox.run(&format!("{RUN} --scheduler eager")).expect(1).says("passed its memory limit");
    let results = by_number(&sandbox);
    assert_eq!(results[0]["outcome"], "ok");
    let shared = results[0]["usage"]["memory_bytes"].as_u64().unwrap();
    assert!((40 * MIB..70 * MIB).contains(&shared), "{shared}");
    assert_failure(&results[1], "failed", &["`mem` is 100 MiB"]);
    assert_eq!(sandbox.processes(), [0_u32; 0]);

    sandbox.write("jobs", "true #ktune mem=1G");
    sandbox.run(RUN).expect(0).says("1 job asked for far more memory than it used");

    // Whole nodes have no limit, and what srun's tasks use is not known.
    sandbox.write(
        "jobs",
        format!(
            "perl -e '{hold} select undef, undef, undef, 0.2' #ktune nodes=1 mem=20M\n\
                 cp $(command -v sleep) srun; ./srun 0.2 #ktune mem=1G"
        ),
    );
    assert!(!sandbox.run(RUN).expect(0).stdout.contains("far more"));
    assert_eq!(by_number(&sandbox)[1]["usage"]["partial"], true);
}

#[test]
fn metrics_and_usage_reach_the_exports_and_the_summary() {
    let sandbox = Sandbox::new();
    let jobs = [
        "perl -e '1 while (times)[0] < 0.2'; echo loss=3; seq 300000; echo loss=2.5e-1 >&2",
        "echo loss=0.5; echo loss=nan; echo 'steps: 7' >&2",
        "echo loss=1,5",
        "echo loss=4; sleep 600 #ktune timeout=1s",
    ];
    sandbox.write("jobs", jobs.join("\n"));
    let run = format!("{RUN} --metric 'loss=loss=([0-9.]+)' --metric 'steps=steps: (\\d+)'");
    sandbox.run(&run).expect(1).says("--metric loss matches in `1,5`");
    let results = by_number(&sandbox);
    let metrics: Vec<_> = results.iter().map(|result| &result["metrics"]).collect();
    let expected = json!([{"loss": 3.0}, {"steps": 7.0}, {}, {"loss": 4.0}]);
    assert_eq!(json!(metrics), expected);
    let seconds = |at: usize| results[at]["usage"]["cpu_seconds"].as_f64().unwrap();
    assert!(seconds(0) >= 0.2 && seconds(3) < 0.2, "{results:?}");
    let csv = sandbox.run("export out --format csv").expect(0).stdout;
    assert!(csv.contains(r#""cpu_seconds","memory_bytes","gpu_memory_bytes""#), "{csv}");
    let mut table = csv::Reader::from_reader(csv.as_bytes());
    let rows = table.deserialize::<std::collections::HashMap<String, String>>();
    let timed_out = rows.map(Result::unwrap).find(|row| row["outcome"] == "timed_out").unwrap();
    assert_eq!(timed_out["time"], "");
    assert!(timed_out["elapsed_seconds"].parse::<f64>().unwrap() >= 1.0, "{csv}");

    for (metric, says) in [("loss", "a name"), ("a=x", "no group"), ("a=(", "unclosed group")] {
        sandbox.run(&format!("{RUN} --metric '{metric}'")).expect(2).says(says);
    }
}

#[test]
fn a_new_or_changed_metric_is_read_from_the_logs_of_finished_jobs() {
    for logs in ["files", "packed"] {
        let sandbox = Sandbox::new();
        let run = |jobs: &str, metric: &str| {
            sandbox.write("jobs", jobs);
            sandbox.run(&format!("{RUN} --logs {logs} {metric}")).expect(0)
        };
        let values = || {
            let jobs = sandbox.run("jobs out --json").expect(0).json();
            Vec::from_iter(jobs.as_array().unwrap().iter().map(|it| it["metrics"]["n"].as_f64()))
        };
        let first = "echo a=1 b=10; echo a=9 >&2; echo ran >> count\necho a=2 >&2";
        run(first, "");
        let jobs = format!("{first}\necho a=3 b=30");
        run(&jobs, "--metric 'n=a=(\\d+)'").says("from the logs of 2 finished jobs");
        assert_eq!(values(), [Some(1.0), Some(2.0), Some(3.0)]);
        assert!(!run(&jobs, "'--metric=n=a=(\\d+)'").stderr.contains("--metric"));

        run(&jobs, "--metric 'n=b=(\\d+)'");
        assert_eq!(values(), [Some(10.0), None, Some(30.0)]);
        let exported = sandbox.run("export out --format json").expect(0).stdout;
        assert!(exported.contains("30.0") && sandbox.read("count") == "ran\n", "{exported}");

        // The latest log under this job's number is that of its edited line.
        run(&jobs.replace("a=3", "a=4"), "");
        run(&jobs, "--metric 'n=a=(\\d+)'").says("was not read for 1 finished job");
        assert_eq!(values(), [Some(1.0), Some(2.0), None]);
    }
}

#[test]
fn a_late_metric_is_never_read_from_another_log_and_says_what_it_lacks() {
    let sandbox = Sandbox::new();
    let value = || sandbox.run("jobs out --json").expect(0).json()[0]["metrics"]["n"].as_f64();
    let run = |directory: &str, metrics: &str| {
        let mut command = sandbox.command(&format!("run jobs --output ../out {metrics}"));
        Finished::of(command.current_dir(sandbox.path(directory))).expect(0)
    };
    // The job reads no file, whose change would make it run again.
    for directory in ["1", "9"] {
        let job = "echo n=${PWD##*/} big=1,234; echo n=7 >&2";
        sandbox.write(&format!("{directory}/jobs"), job);
    }
    run("1", "");
    let warned = run("1", r"--metric 'big=big=(\S+)' --metric 'typo=zz(.)' --metric 'n=n=(.)'");
    warned.says("cannot be read as one number").says("`zz(.)` found no number");
    assert_eq!(value(), Some(1.0));

    std::fs::rename(sandbox.path("out/logs/0.out"), sandbox.path("kept")).unwrap();
    for _ in 0..2 {
        run("1", "--metric 'n=n=([0-9]+)'").says("was not read for 1 finished job");
        assert_eq!(value(), None, "the other regex's value is removed");
    }
    std::fs::rename(sandbox.path("kept"), sandbox.path("out/logs/0.out")).unwrap();
    run("1", "--metric 'n=n=([0-9]+)'");
    run("9", "");
    let returned = run("1", "--metric 'n=n=([0-9]+)' --metric 'm=n=(.)'");
    returned.says("goes on from its 1 result").says("was not read for 1 finished job");
    assert_eq!(value(), Some(1.0), "a metric that has not changed keeps its value");
}

#[test]
fn setup_runs_in_the_jobs_own_shell_and_leaves_arguments_as_text() {
    let sandbox = Sandbox::new();
    sandbox.write("modules/init/bash", "module() { [ $2 = cuda ] && export LOADED=$2; }");
    let run = |setup: &str, rest: &str| {
        let mut command =
            sandbox.command(&format!("--setup '{setup}' --output out --fresh {rest}"));
        Finished::of(command.env("MODULESHOME", sandbox.path("modules")))
    };
    let setup = "module load cuda; greet() { echo hi $LOADED; }; set -- x # a comment";
    sandbox.write("jobs", "greet");
    assert!(!run(setup, "run jobs").expect(0).stderr.contains("no effect"));
    assert_eq!(sandbox.read("out/logs/0.out"), "hi cuda\n");

    sandbox.write("table.csv", "text\n$(touch hacked) 'a' *\n");
    run(setup, "run --table table.csv -- sh -c 'echo $LOADED \"$0\"' {text}").expect(0);
    assert_eq!(sandbox.read("out/logs/0.out"), "cuda $(touch hacked) 'a' *\n");

    run("module load nothing", "run -- touch ran").expect(1);
    assert_failure(&failures(&sandbox)[0], "failed", &["--setup failed with status 1"]);
    for setup in ["exit 0", "exec true"] {
        run(setup, "run -- touch ran").expect(1);
        assert_failure(&failures(&sandbox)[0], "failed", &["--setup ended the shell"]);
    }
    assert!(!sandbox.path("ran").exists());

    sandbox.write("spec.yaml", "command: [printenv, LOADED]\nparameters: {x: [1]}");
    run("sleep 1; module load cuda", "tune spec.yaml").expect(0);
    assert!(sandbox.export("out")[0]["time"].as_f64().unwrap() < 1000.0);
}

#[test]
fn a_batch_that_stops_early_says_how_many_jobs_are_left() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs", "false\nsleep 600\nsleep 601\n");
    let stopped = sandbox.run("run jobs --parallel 1 --max-failures 1").expect(1);
    stopped.says("1 failed. 2 of 3 jobs did not finish.");
}

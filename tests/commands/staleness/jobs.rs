//! Which jobs of a list run again.

use super::*;
use crate::support::wait_until;

const RUN: &str = "run jobs.txt -o run --json --parallel 1 --scheduler eager";

fn run(sandbox: &Sandbox) -> Finished {
    sandbox.run(RUN).expect(0)
}

/// A program that no search can see into. It appends to the file that it is given.
const APPEND: &str = "open my $f, '>>', $ARGV[0]; print $f \"$$\\n\"";

#[test]
fn only_the_jobs_whose_files_changed_run_again() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs.txt", "sh a.sh 1\nsh a.sh 2\nperl -e 1 data.txt\ntrue\n");
    sandbox.write("a.sh", ". ./lib.sh");
    sandbox.write("lib.sh", "echo old");
    sandbox.write("data.txt", "old");
    run(&sandbox);
    ["a.sh", "lib.sh", "data.txt"].iter().for_each(|name| touch(&sandbox, name));
    assert_eq!(counts(&run(&sandbox)), (0, 4));
    sandbox.write("lib.sh", "echo new");
    assert_eq!(counts(&run(&sandbox).says(": lib.sh. Repeating 2 results")), (2, 2));
    assert_eq!(sandbox.read("run/logs/1.out"), "new\n");
    assert_eq!((counts(&run(&sandbox)), sandbox.export("run").len()), ((0, 4), 4));
    sandbox.write("lib.sh", "echo old");
    assert_eq!(counts(&run(&sandbox)), (2, 2), "their outputs are those of the other script");
    sandbox.write("data.txt", "new");
    assert_eq!(counts(&run(&sandbox).says(": data.txt. Repeating 1 result;")), (1, 3));
}

#[test]
fn a_jobs_own_outputs_never_make_it_stale() {
    let sandbox = Sandbox::new();
    sandbox.write("append.pl", APPEND);
    let lines = "perl append.pl all.csv 1\nperl append.pl all.csv 2\nperl append.pl own.ckpt\n\
                 perl append.pl out/x out\ndate +%N > now; cat now\n\
                 perl append.pl x.log; tail x.log\n";
    sandbox.write("jobs.txt", lines);
    ["all.csv", "out/x", "now", "x.log"].iter().for_each(|name| drop(sandbox.write(name, "")));
    assert!(!run(&sandbox).stderr.contains("changed"));
    assert_eq!(counts(&run(&sandbox)), (0, 6));
    sandbox.write("jobs.txt", lines.replace("csv 2", "csv 3"));
    std::fs::remove_file(sandbox.path("own.ckpt")).unwrap();
    sandbox.write("now", "edited");
    assert_eq!(counts(&run(&sandbox)), (1, 5));
    assert_eq!(counts(&run(&sandbox)), (0, 6));
}

#[test]
fn an_argument_that_a_script_comes_to_write_becomes_an_output() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs.txt", "perl job.pl state\n");
    sandbox.write("state", "");
    for script in ["1", APPEND] {
        sandbox.write("job.pl", script);
        assert_eq!([counts(&run(&sandbox)), counts(&run(&sandbox))], [(1, 0), (0, 1)]);
    }
}

#[test]
fn one_jobs_output_is_the_next_ones_input() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs.txt", "sh prepare.sh\nsleep 1\ncat prepared\n");
    sandbox.write("prepare.sh", "echo old > prepared");
    run(&sandbox);
    sandbox.write("prepare.sh", "echo new > prepared");
    assert_eq!(counts(&run(&sandbox).says("changed during this run: prepared")), (1, 2));
    assert_eq!(counts(&run(&sandbox)), (1, 2));
    assert_eq!(sandbox.read("run/logs/2.out"), "new\n");
    std::fs::remove_file(sandbox.path("prepared")).unwrap();
    assert_eq!(counts(&run(&sandbox)), (0, 3));
}

#[test]
fn an_edit_during_the_run_counts_for_the_jobs_that_started_before() {
    for edited in ["job.sh", "data"] {
        let sandbox = Sandbox::new();
        let wait = "touch started; until [ -e gate ]; do sleep 0.02; done; sleep 0.1";
        let script = format!("perl -e 1 data; if [ $1 = 2 ]; then {wait}; fi\n");
        sandbox.write("job.sh", &script);
        sandbox.write("data", &script);
        sandbox.write("jobs.txt", "sh job.sh 1\nsh job.sh 2\nsh job.sh 3\n");
        let mut command = sandbox.command(RUN);
        let running = std::thread::spawn(move || Finished::of(&mut command));
        wait_until("the second job has started", || sandbox.path("started").exists());
        sandbox.write(edited, format!("{script}# edited\n"));
        sandbox.write("gate", "");
        running.join().unwrap().expect(0).says(&format!("changed during this run: {edited}"));
        assert_eq!(counts(&run(&sandbox)), (2, 1), "{edited}");
        assert_eq!(counts(&run(&sandbox)), (0, 3), "{edited}");
    }
}

#[test]
fn kept_jobs_stay_done_and_a_failed_repeat_is_not_hidden() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "n\n1\n2\n");
    let run = |more: &str| {
        sandbox.run(&format!("run --table rows.csv -o run --json {more} -- sh a.sh {{n}}"))
    };
    sandbox.write("a.sh", "true");
    run("").expect(0);
    sandbox.write("a.sh", "true # kept");
    assert_eq!(counts(&run("--keep-results").expect(0).says("Keeping 2 results")), (0, 2));
    assert_eq!((counts(&run("").expect(0)), sandbox.export("run").len()), ((0, 2), 2));
    sandbox.write("a.sh", "false");
    run("").expect(1);
    sandbox.write("a.sh", "true # kept");
    assert_eq!(counts(&run("").expect(0)), (2, 0));
}

#[test]
fn jobs_with_no_survey_resume_unless_a_file_is_newer() {
    let sandbox = Sandbox::new();
    sandbox.write("append.pl", APPEND);
    sandbox.write("jobs.txt", "sh a.sh\nsh b.sh\nperl append.pl out.txt\n");
    sandbox.write("a.sh", "true");
    sandbox.write("b.sh", "true");
    run(&sandbox);
    drop_surveys(&sandbox);
    sandbox.write("a.sh", "true # edited");
    assert_eq!(counts(&run(&sandbox).says(": a.sh.")), (1, 2));
    sandbox.write("b.sh", "true # edited");
    assert_eq!(counts(&run(&sandbox).says(": b.sh.")), (1, 2));
    assert_eq!(counts(&run(&sandbox)), (0, 3));
}

#[test]
fn a_copy_of_jobs_with_no_survey_resumes_although_every_file_is_newer() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs.txt", "sh a.sh\n");
    sandbox.write("a.sh", "true");
    run(&sandbox);
    drop_surveys(&sandbox);
    let ended = sandbox.path("run/journal.jsonl").metadata().unwrap().modified().unwrap();
    wait_until("the files' clock has moved on", || ended.elapsed().unwrap().as_millis() > 50);
    let copy = Sandbox::new();
    for name in ["run/journal.jsonl", "jobs.txt", "a.sh"] {
        copy.write(name, sandbox.read(name));
    }
    if copy.path("a.sh").metadata().unwrap().created().is_err() {
        return crate::support::announce_skip("this file system keeps no creation times");
    }
    assert_eq!(counts(&run(&copy)), (0, 1));
    copy.write("a.sh", "true # edited");
    assert_eq!(counts(&run(&copy)), (1, 0));
}

#[test]
fn a_job_that_removes_its_input_runs_again_only_for_a_new_one() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs.txt", "gzip -f a\ncat b; mv b b.done\ngzip *.csv\n");
    ["a", "b", "c.csv"].iter().for_each(|name| drop(sandbox.write(name, "old")));
    assert!(!run(&sandbox).stderr.contains("changed"));
    assert_eq!(counts(&run(&sandbox)), (0, 3));
    sandbox.write("b", "new");
    assert_eq!([counts(&run(&sandbox)), counts(&run(&sandbox))], [(1, 2), (0, 3)]);
}

#[test]
fn an_input_that_its_job_always_rewrites_becomes_an_output() {
    let sandbox = Sandbox::new();
    sandbox.write("append.pl", APPEND);
    sandbox.write("state.ini", "");
    sandbox.write("jobs.txt", "perl append.pl state.ini\n");
    assert_eq!([(); 3].map(|()| counts(&run(&sandbox))), [(1, 0), (1, 0), (0, 1)]);
}

#[test]
fn a_file_that_a_jobs_variable_names_counts_for_that_job() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "script\na.sh\nb c.sh\n");
    sandbox.write("job.sh", "sh \"$KTUNE_PARAM_script\" < in$KTUNE_TASK > out$KTUNE_TASK");
    ["a.sh", "b c.sh", "in0", "in1"].iter().for_each(|name| drop(sandbox.write(name, "cat")));
    let run = || sandbox.run("run --table t.csv -o run --json -- sh job.sh").expect(0);
    assert_eq!([counts(&run()), counts(&run())], [(2, 0), (0, 2)]);
    for name in ["b c.sh", "in0"] {
        sandbox.write(name, "echo new");
        assert_eq!(counts(&run().says(&format!(": {name}. Repeating 1 result"))), (1, 1));
    }
    assert_eq!([sandbox.read("out0"), sandbox.read("out1")], ["echo new", "new\n"]);
}

use serde_json::json;

use super::*;

const RUN: &str = "run jobs.txt --output run --json";

#[test]
fn running_again_does_only_what_has_not_succeeded() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs.txt", "echo a >>calls\necho a >>calls\ntest -e gate\n");
    assert_eq!(sandbox.run(RUN).expect(1).json()["outcomes"], json!({"ok": 2, "failed": 1}));
    sandbox.write("gate", "");
    let second = sandbox.run(RUN).expect(0).json();
    assert_eq!((counts(&second), &second["outcomes"]), ((1, 2), &json!({"ok": 3})));
    assert_eq!((sandbox.read("calls").lines().count(), sandbox.export("run").len()), (2, 3));
}

#[test]
fn a_line_added_at_the_top_overwrites_no_log() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs.txt", "echo old\n");
    sandbox.run(RUN).expect(0);
    sandbox.write("jobs.txt", "echo new\necho old\n");
    assert_eq!(counts(&sandbox.run(RUN).expect(0).json()), (1, 1));
    assert_eq!(
        [sandbox.read("run/logs/0.out"), sandbox.read("run/logs/1.out")],
        ["old\n", "new\n"]
    );
}

#[test]
fn a_job_is_tried_as_often_as_its_retries_allow() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs.txt", "echo >>a; test $(wc -l <a) = 3\necho >>b; false\n");
    let tally = sandbox.run(&format!("{RUN} --retries 3")).expect(1).json();
    assert_eq!((counts(&tally), &tally["outcomes"]), ((2, 0), &json!({"ok": 1, "failed": 1})));
    assert_eq!([sandbox.read("a").len(), sandbox.read("b").len()], [3, 4]);
}

#[test]
fn a_larger_repeat_adds_only_the_new_numbers() {
    let sandbox = Sandbox::new();
    let run = |repeat: u32| {
        let arguments = format!("run --json --repeat {repeat} -- sh -c 'echo $KTUNE_TASK >>calls'");
        let tally = sandbox.run(&arguments).expect(0).json();
        let mut numbers = take_calls(&sandbox);
        numbers.sort_unstable();
        (counts(&tally), numbers)
    };
    assert_eq!(run(2), ((2, 0), vec![0, 1]));
    assert_eq!(run(4), ((2, 2), vec![2, 3]));
}

//! How many samples a kernel gets, seen through kernels that make up their own times.

use super::tuning::Tuning;

/// `time` is C, and may read `x` and `call`, which counts from 0.
fn reporting(time: &str, settings: &str) -> Tuning {
    let source = format!(
        r#"#include <stdio.h>
           #include <stdlib.h>
           #include <unistd.h>
           float k(int unused) {{
               static int calls;
               int call = calls++;
               FILE *file = fopen(getenv("NOTES"), "a");
               fprintf(file, "%d", x);
               fclose(file);
               return {time};
           }}"#
    );
    let spec = "
kernel: {name: k, file: k.c, returns_time: true}
arguments: [{name: unused, type: i32, value: 0}]
";
    let mut tuning = Tuning::new("k.c", &source, &format!("{spec}{settings}"));
    tuning.command.env("NOTES", tuning.sandbox.path("notes")).args(["--compile-jobs", "1"]);
    tuning
}

#[test]
fn a_hopeless_kernel_is_cut_short_but_a_slow_first_call_is_not() {
    // The first three are controls, and none of them has a slow first call.
    let time = "x == 9 ? 40 : x != 8 ? 20 : call == 0 ? 200 : 15";
    let mut tuning = reporting(time, "parameters: {x: range(10)}\nfinalists: 0");
    let results = tuning.results();
    let notes = tuning.sandbox.read("notes");
    assert_eq!(['0', '9'].map(|x| notes.matches(x).count()), [3, 2], "{notes}");
    assert_eq!([0, 9].map(|x| results.0[x]["cut_short"] == true), [false, true]);
    assert_eq!([8, 9].map(|x| results.reading(x, "time")), [15.0, 40.0]);
}

#[test]
fn a_very_slow_kernel_is_cut_short_even_when_it_comes_first() {
    let mut tuning = reporting("x == 0 ? 2000 : 1", "parameters: {x: range(2)}");
    assert_eq!(tuning.results().0[0]["cut_short"], true);
    assert_eq!(tuning.sandbox.read("notes").matches('0').count(), 2);
}

#[test]
fn a_kernel_that_warms_up_slowly_still_wins() {
    let time = "x < 2 ? 2 : call == 0 ? 900 : call < 5 ? 32 >> call : 1";
    let best = &reporting(time, "parameters: {x: range(3)}").finish().expect(0).json()["best"];
    assert_eq!(
        (best["parameters"]["x"].as_i64(), best["objective"].as_f64()),
        (Some(2), Some(1.0))
    );
}

#[test]
fn iterations_fixes_the_number_of_samples() {
    let results = reporting("x ? 2000 : 1", "parameters: {x: [0, 1]}\niterations: 4").results();
    assert_eq!((results.samples(0), results.samples(1)), (4, 4));
}

#[test]
fn a_time_that_is_no_time_fails() {
    reporting("x == 0 ? 1 : x == 1 ? -1 : 0.f / 0.f", "parameters: {x: range(3)}")
        .results()
        .are("ok failed failed")
        .says(1, "gave -1 as its time");
}

#[test]
fn the_timeout_is_for_one_launch_and_not_for_all_samples() {
    let settings = "parameters: {x: [0]}\niterations: 30\ntimeout: 2s";
    reporting("usleep(100000), 100", settings).results().are("ok");
}

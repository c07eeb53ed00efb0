//! Times, the state of the cache, and sensors. The bounds are wide: they catch faults, not slowness.

use std::process::{Command, Stdio};

use serde_json::json;

use super::SPIN;
use super::tuning::Tuning;
use crate::has_gpu;

fn spinning(microseconds: &str, settings: &str) -> Tuning {
    let source = format!("{SPIN} __global__ void k(int length) {{ spin(length); }}");
    let spec = "
kernel: {name: k, file: k.cu}
grid: [1]
block: [1]
arguments: [{name: length, type: i32, value: microseconds}]
";
    Tuning::new(
        "k.cu",
        &source,
        &format!("{spec}parameters: {{microseconds: {microseconds}}}\n{settings}"),
    )
}

#[test]
fn kernels_of_known_length_get_that_time() {
    if !has_gpu() {
        return;
    }
    let results = spinning("[5, 50, 1000, 300000]", "").results();
    for (at, ms) in [0.005, 0.05, 1.0, 300.0].into_iter().enumerate() {
        let time = results.reading(at, "time");
        assert!((ms - 0.001..ms * 1.01 + 0.01).contains(&time), "{ms} ms were timed as {time}");
    }
    assert_eq!((&results.0[3]["cut_short"], results.samples(3)), (&json!(true), 1));
    assert_eq!(results.0[2]["doubts"], json!([]));
}

#[test]
fn another_run_on_the_same_gpu_is_noticed() {
    if !has_gpu() {
        return;
    }
    // Each takes two seconds alone, so they overlap.
    let run = || spinning("[10000]", "iterations: 200").results();
    let both = std::thread::scope(|scope| [scope.spawn(run), scope.spawn(run)].map(|it| it.join()));
    for results in both {
        let doubts = results.unwrap().0[0]["doubts"].to_string();
        assert!(doubts.contains("foreign_process"), "{doubts}");
    }
}

#[test]
fn blocking_launches_do_not_deadlock_on_the_gate() {
    if !has_gpu() {
        return;
    }
    let mut tuning = spinning("[1000]", "");
    tuning.command.env("CUDA_LAUNCH_BLOCKING", "1");
    let results = tuning.results().are("ok");
    assert_eq!(results.0[0]["doubts"], json!(["launch_delay"]));
}

#[test]
fn a_cold_cache_slows_a_chain_of_loads() {
    if !has_gpu() {
        return;
    }
    let source = "__global__ void k(int *zeros) {
                      int at = 0;
                      for (int step = 0; step < 1000; step++) at += 256 + __ldcg(zeros + at);
                      zeros[1] = at;
                  }";
    let time = |cache: &str| {
        let spec = "
kernel: {name: k, file: k.cu}
parameters: {mode: [0]}
grid: [1]
block: [1]
arguments: [{name: zeros, type: i32, size: 256000}]
";
        Tuning::new("k.cu", source, &format!("{spec}cache: {cache}")).results().reading(0, "time")
    };
    let (warm, cold) = (time("warm"), time("cold"));
    assert!(cold > 1.3 * warm, "warm {warm} ms, cold {cold} ms");
}

#[test]
fn power_agrees_with_nvidia_smi() {
    if !has_gpu() {
        return;
    }
    let source = "__global__ void k(float *out) {
                      float a = threadIdx.x, b = blockIdx.x;
                      for (int i = 0; i < 20000; i++) a = a * 0.999f + b, b = b * 0.998f + 1 + mode;
                      out[threadIdx.x] = a;
                  }";
    let spec = "
kernel: {name: k, file: k.cu}
parameters: {mode: [0, 1]}
grid: [16 * sm_count]
block: [256]
arguments: [{name: out, type: f32, size: 256, output: false}]
observers: [power, core_clock, memory_clock, temperature]
objective: energy";
    let mut tuning = Tuning::new("k.cu", source, spec);
    let mut meter = Command::new("timeout")
        .args([
            "60",
            "nvidia-smi",
            "--query-gpu=power.draw",
            "--format=csv,noheader,nounits",
            "-lms",
            "100",
        ])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let finished = tuning.finish();
    Command::new("kill").arg(meter.id().to_string()).status().unwrap();
    let log = std::io::read_to_string(meter.stdout.take().unwrap()).unwrap();
    meter.wait().unwrap();
    finished.expect(0);

    // The load is steady for seconds, so the highest readings are of that.
    let mut watts: Vec<f64> = log.lines().filter_map(|line| line.trim().parse().ok()).collect();
    watts.sort_by(f64::total_cmp);
    let loaded = watts[watts.len() - 5];
    let results = super::tuning::Results::of(&tuning.sandbox);
    let [power, energy, time] = ["power", "energy", "time"].map(|name| results.reading(1, name));
    println!("{power:.1} W and {energy:.4} J in {time:.3} ms; nvidia-smi read {loaded:.1} W");
    assert!((power / loaded - 1.0).abs() < 0.1, "nvidia-smi read {watts:?}");
    assert!((energy / (power * time / 1e3) - 1.0).abs() < 0.1);
    for sensor in ["core_clock", "memory_clock", "temperature"] {
        assert!(results.reading(1, sensor) > 10.0);
    }
}

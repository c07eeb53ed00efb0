//! Real nvcc, which needs no GPU.

use serde_json::json;

use super::cache_entries;
use super::cuda::{COMPILE, project};
use crate::support::{Finished, Sandbox, nvcc};

fn with_nvcc(sandbox: &Sandbox, arguments: &str) -> Option<Finished> {
    Some(Finished::of(sandbox.command(arguments).env("NVCC", nvcc()?)))
}

#[test]
fn host_code_in_some_configurations_makes_nvcc_compile_all_of_them() {
    let source = "#if T == 2\n#include <new>\nvoid *host() { return new int; }\n#endif\n\
        namespace a { template <int N> static __global__ void add(float *out) { *out = N; } }";
    let options = "[-O3, -g, -rdc=true, -Wall, -isystem, ., -lcuda, -gencode, \
        'arch=compute_90a,code=sm_90a', '-DPAIR=p<a,b>']";
    let sandbox = project(&format!("name: 'a::add<T>', options: {options}"), "T: [1, 2]", source);
    let Some(finished) = with_nvcc(&sandbox, COMPILE) else { return };
    let finished = finished.expect(0).says("so nvcc compiles every configuration");
    assert_eq!(finished.json()["outcomes"], json!({"ok": 2}));
    let holds = |entry: &Vec<u8>, text: &str| String::from_utf8_lossy(entry).contains(text);
    let entries = cache_entries(&sandbox).into_iter().map(|path| std::fs::read(path).unwrap());
    // The cache also holds what NVRTC's front end said.
    let entries = Vec::from_iter(entries.filter(|entry| holds(entry, ".text._ZN")));
    assert_eq!(entries.len(), 2);
    assert!(entries.iter().any(|entry| holds(entry, "_ZN1a3addILi2EEEvPf")));
    assert!(entries.iter().all(|entry| holds(entry, "sm_90a") && !holds(entry, "ktune_name")));
}

#[test]
fn check_names_a_kernel_that_nvcc_does_not_find() {
    let source = "namespace a { __global__ void add(float *) {} }";
    let sandbox = project("name: add, compiler: nvcc", "tile: [1]", source);
    let Some(finished) = with_nvcc(&sandbox, "check") else { return };
    finished.expect(2).says("give its namespace").says("spec.yaml:1:");
}

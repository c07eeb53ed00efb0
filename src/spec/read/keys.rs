//! The keys that each part of a spec may have.

use crate::spec::flaw::Checked;
use crate::spec::yaml::Yaml;

pub const ANY_SPEC: &[&str] = &[
    "constants",
    "sizes",
    "parameters",
    "default",
    "restrictions",
    "metrics",
    "objective",
    "strategy",
    "iterations",
    "finalists",
    "timeout",
    "compile_timeout",
    "inputs",
];
pub const KERNEL_SPEC: &[&str] =
    &["kernel", "pipeline", "arguments", "defines", "verify", "cache", "observers", "max_threads"];
pub const COMMAND_SPEC: &[&str] = &["command", "build", "environment", "gpus", "background"];
pub const GEOMETRY: &[&str] = &[
    "problem_size",
    "grid_div_x",
    "grid_div_y",
    "grid_div_z",
    "block_size_names",
    "grid",
    "block",
    "shared_memory",
];
pub const KERNEL: &[&str] = &["name", "file", "language", "options", "headers", "returns_time"];
pub const STAGE: &[&str] = &["name", "arguments"];
pub const ARGUMENT: &[&str] =
    &["name", "type", "value", "size", "fill", "output", "expected", "memory", "symbol"];
pub const FILL: &[&str] = &["uniform", "normal", "seed", "file"];
pub const VERIFY: &[&str] = &["reference", "file", "arguments", "atol", "rtol"];
pub const STRATEGY: &[&str] =
    &["name", "options", "seed", "max_evaluations", "time_limit", "target", "patience"];

/// Kernel Tuner's options, and other likely words, that go by another name here.
const RENAMED: &[(&str, &str)] = &[
    ("tune_params", "write `parameters`"),
    ("params", "write `parameters`"),
    ("args", "write `arguments`"),
    ("env", "write `environment`"),
    ("constraints", "write `restrictions`"),
    ("conditions", "write `restrictions`"),
    ("kernels", "list several kernels under `pipeline`"),
    ("kernel_name", "write `kernel: {name: ...}`"),
    ("kernel_source", "write `kernel: {file: ...}`"),
    ("lang", "write `kernel: {language: ...}`"),
    ("compiler_options", "write `kernel: {options: [...]}`"),
    ("strategy_options", "write `strategy: {name: ..., options: {...}}`"),
    ("max_evaluations", "write `strategy: {max_evaluations: ...}`"),
    ("seed", "write `strategy: {seed: ...}`"),
    ("time_limit", "write `strategy: {time_limit: ...}`"),
    ("objective_higher_is_better", "write `objective: {maximize: NAME}`"),
    ("answer", "give the argument `expected: FILE.npy`, or name a reference under `verify`"),
    ("atol", "write `verify: {atol: ...}`"),
    ("cmem_args", "give the argument `memory: constant`"),
    ("smem_args", "write `shared_memory: BYTES`"),
    ("problem_sizes", "list several sizes under `sizes`"),
];

pub fn check_top_level(root: &Yaml) -> Checked<()> {
    let entries = root
        .entries()
        .map_err(|_| root.is_not("a spec, with keys such as `kernel` and `parameters`"))?;
    for entry in entries {
        if let Some((name, help)) = RENAMED.iter().find(|(name, _)| *name == &*entry.name) {
            return Err(entry.flaw(format!("unknown key `{name}`")).help(*help));
        }
    }
    root.allow_keys(&[ANY_SPEC, KERNEL_SPEC, COMMAND_SPEC, GEOMETRY].concat())?;
    let (foreign, cause) = match (root.get("kernel"), root.get("command")) {
        (None, None) => return Ok(()),
        (Some(_), _) => (COMMAND_SPEC.to_vec(), "is for a command, and this spec has a `kernel`"),
        (None, _) => {
            ([KERNEL_SPEC, GEOMETRY].concat(), "is for a kernel, and this spec has a `command`")
        }
    };
    refuse(root, &foreign, cause)
}

/// Fails at the first of these keys that the mapping has.
pub fn refuse(map: &Yaml, keys: &[&str], cause: &str) -> Checked<()> {
    match keys.iter().filter(|key| map.get(key).is_some()).find_map(|key| map.entry(key)) {
        Some(entry) => Err(entry.flaw(format!("`{}` {cause}", entry.name))),
        None => Ok(()),
    }
}

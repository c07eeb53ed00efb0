//! The Python package in `python/`, which the binary carries so that it needs no installing.

use std::path::Path;
use std::{fs, io};

macro_rules! files {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../../python/", $name))),)*] };
}

const FILES: &[(&str, &str)] = files![
    "ktune/__init__.py",
    "ktune/client.py",
    "ktune/imports.py",
    "ktune/kernel_tuner/__init__.py",
    "ktune/kernel_tuner/arrays.py",
    "ktune/kernel_tuner/cache.py",
    "ktune/kernel_tuner/device.py",
    "ktune/kernel_tuner/options.py",
    "ktune/kernel_tuner/results.py",
    "ktune/kernel_tuner/serve.py",
    "ktune/kernel_tuner/sources.py",
    "ktune/kernel_tuner/spec.py",
    "ktune/kernel_tuner/stand_in.py",
    "ktune/runs.py",
    "ktune/space.py",
    "ktune/triton/__init__.py",
    "ktune/triton/autotuner.py",
    "ktune/triton/compiler.py",
    "ktune/triton/configs.py",
    "ktune/triton/early_start.py",
    "ktune/triton/fork_server.py",
    "ktune/triton/pickling.py",
    "ktune/triton/runner.py",
    "ktune/triton/tuning.py",
    "ktune/triton/worker.py",
    "startup/sitecustomize.py",
];

/// Within the directory of `write`. It has the module that Python imports as it starts.
pub const STARTUP: &str = "startup";

/// `ktune` can then be imported from this directory.
pub fn write(directory: &Path) -> io::Result<()> {
    FILES.iter().try_for_each(|(name, text)| {
        let path = directory.join(name);
        fs::create_dir_all(path.parent().unwrap_or(directory))?;
        fs::write(path, text)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_module_is_listed() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("python");
        let (mut found, mut pending) = (Vec::new(), vec![root.clone()]);
        while let Some(path) = pending.pop() {
            pending.extend(fs::read_dir(&path).into_iter().flatten().map(|it| it.unwrap().path()));
            if path.extension().is_some_and(|ending| ending == "py") {
                found.push(path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned());
            }
        }
        found.sort();
        assert_eq!(found, Vec::from_iter(FILES.iter().map(|(name, _)| *name)));
    }
}

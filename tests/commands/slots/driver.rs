//! Builds the stand-in for NVIDIA's driver in `driver.c`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Finished, Sandbox};

/// The directory to put in `LD_LIBRARY_PATH`.
pub fn install(sandbox: &Sandbox) -> PathBuf {
    install_from(sandbox, include_str!("driver.c"))
}

pub fn install_from(sandbox: &Sandbox, source: &str) -> PathBuf {
    let source = sandbox.write("driver/driver.c", source);
    let library = sandbox.path("driver/libcuda.so.1");
    Finished::of(
        Command::new("cc").args(["-shared", "-fPIC", "-w", "-o"]).args([&library, &source]),
    )
    .expect(0);
    fs::copy(&library, sandbox.path("driver/libnvidia-ml.so.1")).unwrap();
    sandbox.path("driver")
}

/// That of the GPU at this place in PCI order.
pub fn uuid(index: u32) -> String {
    format!("GPU-a{index}000000-0000-0000-0000-000000000000")
}

//! Tests that need a real NVIDIA GPU. `tests/gpu` runs them.

#[path = "../support/mod.rs"]
mod support;

mod kernels;
mod opencl;
mod sharing;

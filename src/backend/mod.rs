//! Compiles, runs and times one configuration.
//!
//! `build` turns a recipe into a binary, in a compiler process. `run` verifies and times that in a
//! worker, on a `run::Device` that `cuda`, `opencl` or `host` provides.

pub mod build;
pub mod cuda;
pub mod host;
pub mod opencl;
pub mod run;

//! Compiles, runs and times one configuration.

pub mod build;
pub mod cuda;
pub mod host;
pub mod opencl;
pub mod run;

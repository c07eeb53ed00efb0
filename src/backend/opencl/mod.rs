//! Compiles and runs OpenCL kernels, through whichever loader the machine has.

mod compiler;
mod discovery;

pub use compiler::{compile, surroundings};
pub use discovery::{OpenClDevice, choose, devices, devices_main, find_loader};

//! Compiles and runs OpenCL kernels, through whichever loader the machine has.

mod arguments;
mod compiler;
mod device;
mod discovery;

pub use compiler::{compile, surroundings};
pub use device::open;
pub use discovery::{OpenClDevice, choose, devices_main, find_loader};

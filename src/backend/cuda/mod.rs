//! Runs CUDA kernels through the driver's API.
//!
//! `context`, `stream`, `memory`, `module` and `green` own the driver's handles, and can be used
//! alone. `device` builds a worker's device from them.

mod context;
mod device;
mod green;
mod kernels;
mod memory;
mod module;
mod signature;
mod stopwatch;
mod stream;

pub use context::{Context, wait_for_host_code};
pub use device::CudaDevice;
pub use memory::{Memory, Region};
pub use module::{Function, Module};
pub use stream::Stream;

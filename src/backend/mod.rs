//! Compiles, runs and times one configuration.
//!
//! `build` turns a recipe into a binary, in a compiler process. `run` verifies and times the binary
//! in a worker. Both are the same for every back end. `cuda`, `opencl` and `host` each implement
//! the `Backend` trait of `interface`, with a compiler for `build` and a device for `run`.

pub mod build;
mod command;
pub mod cuda;
pub mod host;
mod interface;
pub mod opencl;
pub mod request;
pub mod run;

pub use interface::Backend;

use crate::spec::BackendKind;

pub fn of(kind: BackendKind) -> &'static dyn Backend {
    match kind {
        BackendKind::Cuda => &cuda::Cuda,
        BackendKind::OpenCl => &opencl::OpenCl,
        BackendKind::C => &host::Host::C,
        BackendKind::Cpp => &host::Host::Cpp,
        BackendKind::NvccHost => &host::Host::Nvcc,
        BackendKind::Command => &command::Command,
    }
}

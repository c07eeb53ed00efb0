//! Finds OpenCL devices and runs kernels on them, through whichever loader the machine has.

mod arguments;
mod device;
mod discovery;
mod program;

pub use device::open;
pub use discovery::{choose, devices_main, find_device, find_loader, list_devices};
pub use program::load;

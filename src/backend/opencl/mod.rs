//! Finds OpenCL devices and runs kernels on them, through whichever loader the machine has.

mod arguments;
mod device;
mod discovery;
mod program;

pub use device::open;
pub use discovery::{
    choose_for_slot, devices_main, find_device, find_loader, is_chosen_by_user, list_devices,
};
pub use program::load;

//! Verifies and times one configuration, in the same way on every kind of device.
//!
//! `trial` leads: it loads `programs`, has `buffers` restored to their `fill`, launches on the
//! `device`, has `verification` judge the outputs, and launches again until the `sampler` is
//! content. `monitor` and `observers` add what NVML sees, and `progress` keeps the agent told.

mod buffers;
mod comparison;
mod device;
mod element;
mod fill;
mod monitor;
mod observers;
mod programs;
mod progress;
mod sampler;
mod tolerance;
mod trial;
mod verification;

pub use comparison::{Comparison, differing_bytes};
pub use device::{Call, Device, Fault, Purpose, Restore};
pub use fill::Uniform;
pub use sampler::{Sampler, Step};
pub use trial::Runner;

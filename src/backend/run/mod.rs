//! Verifies and times one configuration, in the same way on every kind of device.

mod comparison;
mod device;
mod element;
mod sampler;

pub use comparison::Comparison;
pub use device::{Call, Device, Fault, Purpose};
pub use sampler::{Sampler, Step};

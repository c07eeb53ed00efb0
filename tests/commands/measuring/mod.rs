//! How a worker fills, verifies and times, seen through host kernels and a stand-in driver.

mod buffers;
mod consensus;
mod isolation;
mod sampling;
mod sensors;
mod tolerances;
mod tuning;
mod verifying;

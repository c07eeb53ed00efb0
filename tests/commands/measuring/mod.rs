//! How a worker fills, verifies and times, seen through host kernels and a stand-in driver.

mod buffers;
mod sampling;
mod sensors;
mod tuning;
mod verifying;

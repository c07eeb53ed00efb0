//! The loops of the child processes that compile and run users' kernels.

pub mod compiler;

//! The loops of the child processes that compile and run users' kernels.

mod channel;
pub mod compiler;
pub mod runner;

use channel::Channel;

//! What compilers and workers are asked to do.

pub use crate::protocol::child::{RunRequest, SM_PERCENTAGE, Setup};

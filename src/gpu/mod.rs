//! The node's GPUs and cores, and how they are divided into slots.

mod request;

pub use request::{Division, SlotRequest};

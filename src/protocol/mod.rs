//! What the driver, the agents and their child processes say to each other.

pub mod child;
mod messages;

pub use messages::{BatchKind, Briefing, Hello, LogStream, Stage, ToAgent, ToDriver, Workload};

//! What the driver, the agents and their child processes say to each other.
//!
//! `messages` pass between the driver's `hub` and each agent's `uplink`. The agent must `dial`, and
//! both prove the `key` in a `handshake`; their `link` then carries encrypted `frames`. `child`
//! is the plain protocol between an agent and its own processes.

pub mod child;
mod dial;
mod frames;
mod handshake;
mod hub;
mod key;
mod link;
mod messages;
#[cfg(test)]
mod tests;
mod uplink;

pub use dial::ConnectError;
pub use frames::MAX_MESSAGE_BYTES;
pub use hub::{Hub, LinkEvent, LinkId};
pub use key::{Key, KeyError};
pub use link::{KILL_AFTER, LinkError};
pub use messages::{
    BatchKind, Hello, LogMessage, LogStream, RunSetup, Stage, ToAgent, ToDriver, Workload,
};
pub use uplink::Uplink;

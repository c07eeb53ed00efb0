//! Runs tasks on one node. It knows neither the spec nor any back end: its child processes do.
//!
//! `session` connects to the driver and sets up a `node`: a `survey` of its devices, a `scratch`
//! directory, the `data_files` and its `time_limits`.
//! The `supervisor` then makes every decision, with resources from
//! the `allocator`, and does no I/O. `event_loop` carries out its actions: `children` starts
//! processes in their `environment`, and `outgoing` sends messages and logs to the driver.
//!
//! Two helper processes have their code here. The `watchdog` ends all work if the agent's lease
//! runs out, and `cleanup` removes what the agent leaves behind, even if it is killed.

pub mod allocator;
mod children;
mod cleanup;
mod data_files;
mod environment;
mod event_loop;
mod memory;
mod node;
mod outgoing;
mod scratch;
mod session;
mod sharing;
pub mod supervisor;
mod survey;
mod time_limits;
mod watchdog;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub use cleanup::{Cleanup, CleanupItem, cleanup_main};
pub use watchdog::{WatchdogArgs, watchdog_main};

use crate::gpu::Share;
use crate::protocol::{ConnectError, Key};

/// How long the agent waits at its exit for set-up work that was interrupted.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(1);

pub struct AgentSettings {
    /// The driver's, as `host:port`.
    pub addresses: Vec<String>,
    pub key: Key,
    pub node: String,
    /// The ranks of the driver's own step that this agent serves.
    pub ranks: Vec<u32>,
    /// It is a thread of the driver, so neither can be stopped without the other.
    pub is_in_driver: bool,
    pub share: Share,
    pub connect_timeout: Duration,
    /// Overrides the driver's.
    pub cache_dir: Option<PathBuf>,
    /// The value of `SERIES_MARK`, if the agent serves a script.
    pub series_mark: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AgentEnd {
    /// The run is over.
    Stopped,
    /// The driver has exited.
    DriverGone,
    /// By SIGINT, SIGTERM, SIGHUP or SIGUSR1.
    Signalled,
}

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Connect(ConnectError),
    #[error("lost the driver ({why}), and {rejoining}")]
    Lost { why: String, rejoining: ConnectError },
    #[error("cannot start the agent: {0}")]
    Start(#[from] io::Error),
}

/// Works for the driver until the run ends, and leaves no process or file behind.
pub fn run(settings: &AgentSettings) -> Result<AgentEnd, AgentError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let end = runtime.block_on(session::join(settings));
    runtime.shutdown_timeout(SHUTDOWN_LIMIT);
    end
}

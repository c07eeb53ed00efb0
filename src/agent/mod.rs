//! Supervises one node: its compilers, its workers and its sub-jobs.
//!
//! `session` joins the driver and sets up a `node`: its `survey` of devices, `scratch` directory
//! and `data_files`. `supervisor` then makes every decision and does no I/O. `event_loop` carries them
//! out, through `children` and `placing` on the node and through `outgoing` to the driver.
//!
//! Three kinds of child have their code here too. A `program_runner` runs users' programs, one `program_messages`
//! at a time, the `watchdog` ends them if the agent's lease runs out, and the `cleanup` cleans up
//! after an agent that was killed.

mod children;
mod cleanup;
mod data_files;
mod event_loop;
mod exit;
mod framing;
mod memory;
mod node;
mod outgoing;
mod placing;
mod processes;
mod program_messages;
mod program_runner;
mod scratch;
mod session;
mod supervisor;
mod survey;
mod tail;
mod watchdog;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub use cleanup::{Cleanup, CleanupItem, cleanup_main};
pub use placing::confine;
pub use processes::{MARK, ignore_slurms_warning};
pub use program_runner::program_runner_main;
pub use watchdog::{WatchdogArgs, watchdog_main};

use crate::gpu::Share;
use crate::protocol::{ConnectError, Key};

/// How long the end waits for set-up work that was cut short.
const STRAGGLERS: Duration = Duration::from_secs(1);

pub struct AgentSettings {
    /// The driver's, as `host:port`.
    pub addresses: Vec<String>,
    pub key: Key,
    pub node: String,
    /// The ranks of the driver's own step that this agent speaks for.
    pub ranks: Vec<u32>,
    pub share: Share,
    pub connect_timeout: Duration,
    /// Overrides the briefing's.
    pub cache_dir: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AgentEnd {
    /// The run is over.
    Stopped,
    /// By INT, TERM, HUP or USR1.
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
pub fn run(settings: AgentSettings) -> Result<AgentEnd, AgentError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let end = runtime.block_on(session::join(&settings));
    runtime.shutdown_timeout(STRAGGLERS);
    end
}

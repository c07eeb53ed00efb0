//! Finds out whether a program became a client of its MPS server. CUDA does not say when it
//! cannot reach one.

use std::collections::BTreeSet;
use std::future::pending;
use std::path::Path;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::gpu::mps::Control;
use crate::process::tree::descendants;

/// The wait before the first check of the client list. It doubles, up to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(8);
/// After this many checks, a client in the log that we never saw is assumed to be another slot's.
const ENOUGH_CHECKS: u32 = 4;

pub struct Attachment {
    server: Option<Control>,
    /// The end of the server's log when the request began.
    mark: u64,
    /// The program's processes, as far as they were seen.
    known: BTreeSet<u32>,
    was_seen: bool,
    checks: u32,
    next_check: Instant,
}

impl Attachment {
    pub fn new(directory: Option<&Path>) -> Self {
        let server = directory.map(Control::at);
        Self {
            mark: server.as_ref().map_or(0, Control::log_mark),
            server,
            known: BTreeSet::new(),
            was_seen: false,
            checks: 0,
            next_check: Instant::now() + FIRST_WAIT,
        }
    }

    pub fn server(&self) -> Option<Control> {
        self.server.clone()
    }

    pub fn note_process(&mut self, pid: u32) {
        self.known.insert(pid);
    }

    /// Cancel-safe. It never ends once there is nothing to find out.
    pub async fn check_when_due(&mut self) {
        let Some(server) = self.server.as_ref().filter(|_| !self.was_seen) else {
            return pending().await;
        };
        sleep_until(self.next_check).await;
        self.known.extend(descendants());
        let is_ours = |pid: &u32| self.known.contains(pid);
        self.was_seen = server.attached_since(self.mark).iter().any(is_ours)
            || server.clients().is_ok_and(|clients| clients.iter().any(is_ours));
        self.checks += 1;
        let wait = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(self.checks));
        self.next_check = Instant::now() + wait.min(LONGEST_WAIT);
    }

    pub fn has_faulted(&self) -> bool {
        self.server.as_ref().is_some_and(|server| server.faulted_since(self.mark))
    }

    pub fn never_attached(&self) -> bool {
        let Some(server) = self.server.as_ref().filter(|_| !self.was_seen) else { return false };
        let logged = server.attached_since(self.mark);
        if logged.is_empty() {
            // Old drivers log no clients, but a server starts only for its first one.
            return self.checks > 0 || !server.has_served().unwrap_or(false);
        }
        self.checks >= ENOUGH_CHECKS && !logged.iter().any(|pid| self.known.contains(pid))
    }
}

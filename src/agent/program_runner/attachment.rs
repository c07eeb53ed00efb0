//! Finds out whether a program became a client of its MPS server. CUDA does not say when it
//! cannot reach one.

use std::collections::BTreeSet;
use std::future::pending;
use std::path::Path;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::agent::processes;
use crate::gpu::mps::Control;

/// The wait before the first look at the client list. It doubles, up to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(8);
/// After so many looks, a client that the log names and we never saw is taken for a neighbour's.
const CONVINCING_LOOKS: u32 = 4;

pub struct Attachment {
    server: Option<Control>,
    /// The end of the server's log when the errand began.
    mark: u64,
    /// The program's processes, as far as they were seen.
    known: BTreeSet<u32>,
    was_seen: bool,
    looks: u32,
    next_look: Instant,
}

impl Attachment {
    pub fn new(directory: Option<&Path>) -> Self {
        let server = directory.map(Control::at);
        Self {
            mark: server.as_ref().map_or(0, Control::log_mark),
            server,
            known: BTreeSet::new(),
            was_seen: false,
            looks: 0,
            next_look: Instant::now() + FIRST_WAIT,
        }
    }

    pub fn server(&self) -> Option<Control> {
        self.server.clone()
    }

    pub fn note_process(&mut self, pid: u32) {
        self.known.insert(pid);
    }

    /// Cancel-safe. It never ends once there is nothing to find out.
    pub async fn look_when_due(&mut self) {
        let Some(server) = self.server.as_ref().filter(|_| !self.was_seen) else {
            return pending().await;
        };
        sleep_until(self.next_look).await;
        self.known.extend(processes::descendants());
        let is_ours = |pid: &u32| self.known.contains(pid);
        self.was_seen = server.attached_since(self.mark).iter().any(is_ours)
            || server.clients().is_ok_and(|clients| clients.iter().any(is_ours));
        self.looks += 1;
        let wait = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(self.looks));
        self.next_look = Instant::now() + wait.min(LONGEST_WAIT);
    }

    pub fn has_faulted(&self) -> bool {
        self.server.as_ref().is_some_and(|server| server.faulted_since(self.mark))
    }

    pub fn never_attached(&self) -> bool {
        let Some(server) = self.server.as_ref().filter(|_| !self.was_seen) else { return false };
        let logged = server.attached_since(self.mark);
        if logged.is_empty() {
            // Old drivers log no clients, but a server starts only for its first one.
            return self.looks > 0 || !server.has_served().unwrap_or(false);
        }
        self.looks >= CONVINCING_LOOKS && !logged.iter().any(|pid| self.known.contains(pid))
    }
}

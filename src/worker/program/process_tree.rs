//! A program and all the processes that it started.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::gpu::mps::{Control, Signaller};
use crate::process::tree::descendants;
use crate::process::{Exit, Process, deadline};

/// After a program exits, its other processes (such as `tee`) get this long to exit by themselves.
const SETTLING: Duration = Duration::from_millis(100);
/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);
const MOST_NAMED: usize = 3;

#[derive(Default)]
pub struct ProcessTree {
    pub leader: u32,
    /// The leader's.
    pub exit: Option<Exit>,
    pub leader_is_stopped: bool,
    /// As of the last `reap`.
    pub is_empty: bool,
}

impl ProcessTree {
    pub fn new(leader: u32) -> Self {
        Self { leader, ..Self::default() }
    }

    /// Collects the children that have ended. Returns those that failed, other than the leader.
    pub fn reap(&mut self) -> Vec<(u32, Exit)> {
        let mut failed = Vec::new();
        loop {
            let (mut status, flags) = (0, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED);
            // SAFETY: the pointer is to a live integer. nix's wrapper loses real-time signals.
            let pid = unsafe { libc::waitpid(-1, &raw mut status, flags) };
            let status = ExitStatus::from_raw(status);
            let is_stopped = status.stopped_signal().is_some();
            let exit = (!is_stopped && !status.continued()).then(|| Exit::from(status));
            match u32::try_from(pid) {
                Ok(0) | Err(_) => {
                    self.is_empty = pid < 0;
                    return failed;
                }
                Ok(pid) if pid == self.leader && self.exit.is_none() => {
                    (self.exit, self.leader_is_stopped) = (exit, is_stopped);
                }
                Ok(pid) => failed.extend(exit.filter(|_| !status.success()).map(|it| (pid, it))),
            }
        }
    }

    /// Ends every process. Returns the names of those that it signalled, and whether the MPS server
    /// must be restarted.
    pub fn end_all(&mut self, server: Option<Control>) -> (Vec<String>, bool) {
        let settling = if self.exit.is_some() { SETTLING } else { Duration::ZERO };
        let mut all_gone = || {
            self.reap();
            self.is_empty
        };
        if deadline::wait(settling, &mut all_gone) {
            return (Vec::new(), false);
        }
        let (mut signaller, pids) = (Signaller::new(server), descendants());
        let names = names(&pids);
        signaller.send(&pids, Signal::SIGTERM);
        signaller.send(&pids, Signal::SIGCONT);
        if !deadline::wait(GRACE, &mut all_gone) {
            signaller.kill_all(descendants);
            all_gone();
        }
        (names, signaller.needs_restart)
    }
}

/// The descendants that have not made a session of their own, as a daemon does.
pub fn without_daemons() -> Vec<u32> {
    let session = |pid: u32| Process::read(pid).map(|process| process.session);
    let own = session(std::process::id());
    descendants().into_iter().filter(|&pid| session(pid) == own).collect()
}

/// The first few of these processes, for a message. Arguments may be secret, and are left out.
pub fn names(pids: &[u32]) -> Vec<String> {
    let name = |pid: &u32| {
        let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
        Some(format!("`{}` (process {pid})", String::from_utf8_lossy(&name).trim_end()))
    };
    // The last to start is the program that does the work, and not a shell around it.
    let mut names: Vec<_> = pids.iter().rev().filter_map(name).take(MOST_NAMED).collect();
    names.extend((pids.len() > MOST_NAMED).then(|| format!("{} more", pids.len() - MOST_NAMED)));
    names
}

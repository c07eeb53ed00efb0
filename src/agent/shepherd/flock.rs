//! A program and all the processes that it started.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::agent::exit::Exit;
use crate::agent::processes::{self, Signaller};
use crate::gpu::mps::Control;
use crate::process::deadline;

/// What is left when the program ends gets this long to follow it, as `tee` would.
const SETTLING: Duration = Duration::from_millis(100);
/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);

pub struct Flock {
    leader: u32,
    exit: Option<Exit>,
    signaller: Signaller,
}

impl Flock {
    pub fn new(leader: u32, server: Option<Control>) -> Self {
        Self { leader, exit: None, signaller: Signaller::new(server) }
    }

    pub fn leader_has_ended(&mut self) -> bool {
        reap(self.leader, &mut self.exit);
        self.exit.is_some()
    }

    /// Ends every process. Gives the leader's exit, and whether the MPS server is now spoilt.
    pub fn disperse(self) -> (Exit, bool) {
        let Self { leader, mut exit, mut signaller } = self;
        let settling = if exit.is_some() { SETTLING } else { Duration::ZERO };
        let mut all_gone = || reap(leader, &mut exit);
        if !(all_gone() || deadline::wait(settling, &mut all_gone)) {
            let pids = processes::descendants();
            signaller.send(&pids, Signal::SIGTERM);
            signaller.send(&pids, Signal::SIGCONT);
            if !deadline::wait(GRACE, &mut all_gone) {
                signaller.kill_all(processes::descendants);
                all_gone();
            }
        }
        (exit.unwrap_or(Exit::Signal(libc::SIGKILL)), signaller.spoilt_server)
    }
}

/// Collects the children that have ended, and says whether none is left.
fn reap(leader: u32, exit: &mut Option<Exit>) -> bool {
    loop {
        let mut status = 0;
        // SAFETY: the pointer is to a live integer. nix's wrapper loses real-time signals.
        let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
        match u32::try_from(pid) {
            Ok(0) => return false,
            Ok(pid) if pid == leader => *exit = Some(ExitStatus::from_raw(status).into()),
            Ok(_) => {}
            Err(_) => return true,
        }
    }
}

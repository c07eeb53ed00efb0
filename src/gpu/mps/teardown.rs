//! Stops a private daemon and all that it started. This needs only the directory and the process
//! id, so another process can do it after the agent was killed.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::control::Control;
use super::directory::is_ours;
use crate::process::{Process, deadline};

/// Set to the daemon's directory, only in the environment of the daemon and its server.
pub const MARK: &str = "KTUNE_MPS_DAEMON";

const QUIT_LIMIT: Duration = Duration::from_secs(3);
const SIGNAL_LIMIT: Duration = Duration::from_secs(2);

/// Ends the daemon and removes its directory. A directory that is not ours is left alone.
pub fn clean_up(directory: &Path, daemon_pid: u32) {
    if is_ours(directory) {
        stop(directory, daemon_pid);
        let _ = fs::remove_dir_all(directory);
    }
}

pub fn stop(directory: &Path, daemon_pid: u32) {
    let gone = || members(directory, daemon_pid).is_empty();
    if directory.exists()
        && Control::at(directory).tell("quit", QUIT_LIMIT).is_ok()
        && deadline::wait(SIGNAL_LIMIT, gone)
    {
        return;
    }
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        for pid in members(directory, daemon_pid) {
            tracing::debug!("sending {signal} to MPS process {pid}");
            let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
        }
        if deadline::wait(SIGNAL_LIMIT, gone) {
            return;
        }
    }
}

/// The live processes that have `MARK` set or are in the daemon's session.
fn members(directory: &Path, daemon_pid: u32) -> Vec<u32> {
    let mark = directory.as_os_str().as_bytes();
    let is_marked = |process: &Process| process.variable(MARK).as_deref() == Some(mark);
    // After the daemon exits, an unrelated process may get its id.
    let session_is_ours =
        daemon_pid > 1 && Process::read(daemon_pid).is_none_or(|it| is_marked(&it));
    Process::all()
        .filter(|process| (session_is_ours && process.session == daemon_pid) || is_marked(process))
        .map(|process| process.pid)
        .collect()
}

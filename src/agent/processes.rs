//! Finds and ends whole trees of processes.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;

use crate::gpu::mps::Control;
use crate::process::Process;

/// Set to `AGENT.CHILD.` for each child, so that what it starts can be found after it has gone.
pub const MARK: &str = "KTUNE_PROCESS_MARK";
/// A process in the grip of a hung driver or file system outlives KILL.
const KILL_LIMIT: Duration = Duration::from_secs(10);

/// Some sites have Slurm send its warning of the end to every process of a step, and not just to
/// the agent. What is running should finish, as it does elsewhere. Descendants inherit this.
pub fn ignore_slurms_warning() {
    // SAFETY: no handler is installed, and none is replaced.
    let _ = unsafe { signal(Signal::SIGUSR1, SigHandler::SigIgn) };
}

/// The live processes that `is_root` picks, and their descendants. Those older than this one are
/// never ours, and are not looked at more closely.
fn trees(is_root: impl Fn(&Process) -> bool) -> Vec<u32> {
    let own = std::process::id();
    let born = Process::read(own).map_or(0, |process| process.started);
    let all = Process::all().filter(|it| it.started >= born && it.pid != own);
    let (roots, mut rest): (Vec<_>, Vec<_>) = all.partition(is_root);
    let mut found: BTreeSet<_> = roots.iter().map(|process| process.pid).collect();
    loop {
        let before = rest.len();
        rest.retain(|process| !(found.contains(&process.parent) && found.insert(process.pid)));
        if rest.len() == before {
            return found.into_iter().collect();
        }
    }
}

pub fn descendants() -> Vec<u32> {
    let own = std::process::id();
    trees(|process| process.parent == own)
}

/// Those whose mark begins so or that are in this process group, and their descendants.
pub fn marked(mark: &str, group: Option<u32>) -> Vec<u32> {
    let bears_mark =
        |it: &Process| it.variable(MARK).is_some_and(|it| it.starts_with(mark.as_bytes()));
    trees(|process| Some(process.group) == group || bears_mark(process))
}

pub fn pid(number: u32) -> Pid {
    Pid::from_raw(number.cast_signed())
}

/// Signals processes, but never an MPS client whose server has not first been asked to let it go:
/// killing one in mid-kernel can hang or fail the others.
pub struct Signaller {
    servers: Vec<Control>,
    released: BTreeSet<u32>,
    /// A server refused, or did not answer, and must be restarted.
    pub spoilt_server: bool,
}

impl Signaller {
    pub fn new(servers: impl IntoIterator<Item = Control>) -> Self {
        let servers = servers.into_iter().collect();
        Self { servers, released: BTreeSet::new(), spoilt_server: false }
    }

    pub fn send(&mut self, pids: &[u32], signal: Signal) {
        if pids.iter().any(|pid| !self.released.contains(pid)) {
            self.release(pids);
        }
        for &number in pids {
            let _ = kill(pid(number), signal);
        }
    }

    /// Kills what `find` gives until it gives nothing, since the dying may still fork.
    pub fn kill_all(&mut self, mut find: impl FnMut() -> Vec<u32>) {
        let start = Instant::now();
        loop {
            let pids = find();
            if pids.is_empty() || start.elapsed() > KILL_LIMIT {
                return;
            }
            self.send(&pids, Signal::SIGKILL);
            thread::sleep(Duration::from_millis(1).max(start.elapsed() / 8));
        }
    }

    fn release(&mut self, pids: &[u32]) {
        // One that has failed would make every later signal wait for its deadline.
        self.servers.retain(|server| {
            let released = server.clients().and_then(|mut clients| {
                clients.retain(|client| pids.contains(client) && self.released.insert(*client));
                clients.into_iter().try_for_each(|client| server.terminate_client(client))
            });
            if let Err(error) = &released {
                tracing::debug!("{error}");
                self.spoilt_server = true;
            }
            released.is_ok()
        });
    }
}

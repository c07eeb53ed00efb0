//! Finds and ends whole trees of processes.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;

use crate::gpu::mps::Control;

/// Set to `AGENT.CHILD.` for each child, so that what it starts can be found after it has gone.
pub const MARK: &str = "KTUNE_PROCESS_MARK";
/// A process in the grip of a hung driver or file system outlives KILL.
const KILL_LIMIT: Duration = Duration::from_secs(10);

/// This program, as one of its own children.
pub fn internal(name: &str) -> Command {
    const RUNNING: &str = "/proc/self/exe";
    // The file's own name reads better in `top` and `nvidia-smi`, unless it has been replaced.
    let identity = |path: &_| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let path = env::current_exe().ok();
    let path = path.filter(|path| identity(path.as_path()) == identity(RUNNING.as_ref()));
    let mut command = Command::new(path.unwrap_or(RUNNING.into()));
    command.arg0("ktune-slurm").args(["internal", name]);
    command
}

/// Some sites have Slurm send its warning of the end to every process of a step, and not just to
/// the agent. What is running should finish, as it does elsewhere. Descendants inherit this.
pub fn ignore_slurms_warning() {
    // SAFETY: no handler is installed, and none is replaced.
    let _ = unsafe { signal(Signal::SIGUSR1, SigHandler::SigIgn) };
}

struct Process {
    pid: u32,
    parent: u32,
    group: u32,
    /// In clock ticks since boot.
    started: u64,
}

impl Process {
    /// None for a process that has ended.
    fn read(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let number = |at: usize| fields.get(at)?.parse::<u64>().ok();
        // A process whose first thread has exited looks dead while the others run on.
        if matches!(*fields.first()?, "Z" | "X") && number(17)? <= 1 {
            return None;
        }
        Some(Self {
            pid,
            parent: number(1)? as u32,
            group: number(2)? as u32,
            started: number(19)?,
        })
    }

    fn bears(&self, mark: &str) -> bool {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        let wanted = format!("{MARK}={mark}");
        environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(wanted.as_bytes()))
    }
}

/// The live processes that `is_root` picks, and their descendants. Those older than this one are
/// never ours, and are not looked at more closely.
fn trees(is_root: impl Fn(&Process) -> bool) -> Vec<u32> {
    let own = std::process::id();
    let born = Process::read(own).map_or(0, |process| process.started);
    let entries = fs::read_dir("/proc").into_iter().flatten();
    let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let all = pids.filter_map(Process::read).filter(|it| it.started >= born && it.pid != own);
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
    trees(|process| Some(process.group) == group || process.bears(mark))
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

//! Finds whole trees of processes, and sets what they inherit.

use std::collections::BTreeSet;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::Pid;

use super::Process;

/// Set to `AGENT.CHILD.` for each child, so that its descendants can be found after it has exited.
pub const MARK: &str = "KTUNE_PROCESS_MARK";
/// Given to the workers of a script's calls. A process that takes its value as its mark outlasts the
/// call, and is ended after the script.
pub const SERIES_MARK: &str = "KTUNE_SERIES_MARK";

/// At some sites Slurm sends its time-limit warning (SIGUSR1) to every process of a step, not only
/// to the agent. Running tasks should still finish. Descendants inherit this setting.
pub fn ignore_slurms_warning() {
    // SAFETY: no handler is installed, and none is replaced.
    let _ = unsafe { signal(Signal::SIGUSR1, SigHandler::SigIgn) };
}

/// The live processes that `is_root` selects, and their descendants. Processes that are older than
/// this one cannot be ours, and are skipped.
fn trees(is_root: impl Fn(&Process) -> bool) -> Vec<u32> {
    trees_since(Process::read(std::process::id()).map_or(0, |process| process.started), is_root)
}

fn trees_since(started: u64, is_root: impl Fn(&Process) -> bool) -> Vec<u32> {
    let own = std::process::id();
    let all = Process::all().filter(|it| it.started >= started && it.pid != own);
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

/// The processes whose mark has this prefix or that are in this group, and their descendants.
pub fn marked(mark: &str, group: Option<u32>) -> Vec<u32> {
    trees(|process| Some(process.group) == group || has_mark(process, mark))
}

/// The same, for processes that may be older than this one.
pub fn marked_at_any_age(mark: &str) -> Vec<u32> {
    trees_since(0, |process| has_mark(process, mark))
}

fn has_mark(process: &Process, mark: &str) -> bool {
    process.variable(MARK).is_some_and(|it| it.starts_with(mark.as_bytes()))
}

pub fn pid(number: u32) -> Pid {
    Pid::from_raw(number.cast_signed())
}

/// Restricts a process, or with 0 this thread, to these cores. If that is refused, nothing changes.
pub fn confine(process: u32, cores: &[usize]) {
    let mut set = CpuSet::new();
    let confined = (cores.iter().try_for_each(|&core| set.set(core)))
        .and_then(|()| sched_setaffinity(pid(process), &set));
    if let Err(error) = confined {
        tracing::debug!("cannot restrict process {process} to cores {cores:?}: {error}");
    }
}

//! Calls Slurm's own commands.

use std::io::{self, Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::allocation::unix_time;
use super::{Job, Step};

/// When Slurm will end the job; none if it has no limit, or the controller does not say.
pub fn end_time(job: &Job) -> Option<SystemTime> {
    job.end_time.or_else(|| {
        let mut squeue = Command::new("squeue");
        squeue.args(["--noheader", "--format=%A %e", &format!("--jobs={}", job.id)]);
        without_defaults(&mut squeue, "SQUEUE_").env("SLURM_TIME_FORMAT", "%s");
        let deadline = Instant::now() + Duration::from_secs(5);
        let listing = output(&mut squeue, || Instant::now() > deadline);
        let listing = listing.inspect_err(|error| tracing::debug!("squeue: {error}")).ok()?;
        // An array's id also lists its other elements.
        let prefix = format!("{} ", job.id);
        unix_time(listing.lines().find_map(|line| line.strip_prefix(&prefix))?.parse().ok()?)
    })
}

/// Copies a file, with its mode, to each node of the step. It replaces no file.
pub(super) fn broadcast(
    job: &Job,
    step: &Step,
    from: &Path,
    to: &Path,
    give_up: impl FnMut() -> bool,
) -> io::Result<()> {
    let mut sbcast = Command::new("sbcast");
    sbcast.arg(format!("--jobid={}.{}", job.id, step.id)).args([from, to]);
    output(without_defaults(&mut sbcast, "SBCAST_"), give_up).map(drop)
}

/// An `srun`, still without its program, whose step has all of the job and outlives a lost node.
/// It keeps the job's own task layout, because GPUs may have been asked for by the task.
pub fn step_command(job: &Job) -> Command {
    let mut srun = Command::new("srun");
    srun.args(["--whole", "--cpu-bind=none", "--export=ALL", "--mpi=none", "--input=none"]);
    srun.args(["--no-kill", "--kill-on-bad-exit=0", "--wait=0"]);
    if job.components > 1 {
        srun.arg(format!("--het-group=0-{}", job.components - 1));
    }
    // A label before each line would spoil --json.
    srun.env_remove("SLURM_LABELIO");
    srun
}

/// Drops the variables with which users set a command's default options.
fn without_defaults<'a>(command: &'a mut Command, prefix: &str) -> &'a mut Command {
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(prefix.as_bytes()) {
            command.env_remove(name);
        }
    }
    command
}

/// Slurm's commands retry for minutes when the controller is away, so each can be given up.
fn output(command: &mut Command, mut give_up: impl FnMut() -> bool) -> io::Result<String> {
    let memory = nix::sys::memfd::memfd_create("output", nix::sys::memfd::MFdFlags::MFD_CLOEXEC)?;
    let mut printed = std::fs::File::from(memory);
    command.stdin(Stdio::null()).stdout(printed.try_clone()?).stderr(printed.try_clone()?);
    let mut child = command.spawn()?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if give_up() {
            child.kill()?;
            child.wait()?;
            return Err(io::ErrorKind::TimedOut.into());
        }
        thread::sleep(Duration::from_millis(3));
    };
    let mut text = String::new();
    printed.rewind()?;
    printed.read_to_string(&mut text)?;
    if status.success() { Ok(text) } else { Err(io::Error::other(text.trim().to_string())) }
}

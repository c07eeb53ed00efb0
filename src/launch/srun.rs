//! Runs this same command line as a step, from a batch script or salloc's shell.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::{io, thread};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use super::LaunchError;
use crate::slurm::environment::EXIT_FILE;
use crate::slurm::{self, Job, Notice, Signals, SlurmContext, rendezvous};

/// srun forwards this signal to its tasks. On TERM, HUP or a second INT, it kills them at once.
const DRAIN: Signal = Signal::SIGUSR1;
const INTERRUPTED: u8 = 3;

/// What the step runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A run, with the driver on rank 0.
    Run { reads_input: bool },
    /// Agents of a driver elsewhere.
    Agents,
}

/// Writes rank 0's exit code to a file for the process that ran `srun`. srun itself reports an
/// error if any process of the step was killed for lack of memory, even if the run recovered.
pub fn leave_exit_code(code: u8) {
    let Some(path) = std::env::var_os(EXIT_FILE) else { return };
    if SlurmContext::of_process()
        .is_ok_and(|context| context.step().is_some_and(|step| step.rank == 0))
    {
        // The file is not there if this node does not share the directory.
        let file = OpenOptions::new().write(true).open(path);
        let _ = file.and_then(|mut file| write!(file, "{code}"));
    }
}

/// The step's exit code; none if there is no `srun`, as in a container.
pub fn run_as_step(job: &Job, role: Role) -> Result<Option<u8>, LaunchError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.and_then(|runtime| runtime.block_on(supervise(job, role))) {
        Ok(code) => Ok(Some(code)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(LaunchError::Io("run srun", error)),
    }
}

async fn supervise(job: &Job, role: Role) -> io::Result<u8> {
    let with_input = role == Role::Run { reads_input: true };
    let name = format!("ktune-slurm-{}", std::process::id());
    let mut srun = slurm::step_command(job, &name, with_input);
    srun.arg(std::env::current_exe()?).args(std::env::args_os().skip(1));
    let directory = rendezvous::home_directory().filter(|_| role != Role::Agents);
    let exit_file = directory.and_then(|it| NamedTempFile::with_prefix_in("exit-", it).ok());
    srun.envs(exit_file.iter().map(|file| (EXIT_FILE, file.path())));
    // In its own process group, srun does not get the terminal's Ctrl-C.
    srun.process_group(0);
    // That group cannot read the terminal, so stdin is copied through a pipe.
    let (input, mut feed) = io::pipe()?;
    srun.stdin(input);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { srun.pre_exec(|| Ok(prctl::set_pdeathsig(DRAIN)?)) };
    tracing::debug!("starting {srun:?}");

    let mut signals = Signals::listen()?;
    let mut child = tokio::process::Command::from(srun).spawn()?;
    if with_input {
        thread::Builder::new().spawn(move || io::copy(&mut io::stdin(), &mut feed))?;
    }
    let mut signalled = false;
    let status = loop {
        let notice = tokio::select! {
            biased;
            notice = signals.next() => notice,
            status = child.wait() => break status?,
        };
        signalled = true;
        // TERM stops the tasks within seconds. `DRAIN` lets long tasks finish.
        let terminated = notice == Notice::Terminate && slurm::terminate_step(job, &name).is_some();
        if let Some(pid) = child.id().filter(|_| !terminated) {
            let _ = kill(Pid::from_raw(pid as i32), DRAIN);
        }
    };
    if let Some(code) = exit_file.and_then(|file| fs::read_to_string(&file).ok()?.parse().ok()) {
        return Ok(code);
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
    // The signal may have come before the tasks could handle it.
    Ok(if signalled && code > 128 { INTERRUPTED } else { code })
}

//! Runs this same command line as a step, from a batch script or salloc's shell.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::{io, thread};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::LaunchError;
use crate::slurm::{self, Job, Notice, Signals};

/// srun passes this on to its tasks. On TERM or HUP, or a second INT, it kills them unwarned.
const DRAIN: Signal = Signal::SIGUSR1;
const INTERRUPTED: u8 = 3;

/// The step's exit code; none if there is no `srun`, as in a container.
pub fn run_as_step(job: &Job, with_input: bool) -> Result<Option<u8>, LaunchError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.and_then(|runtime| runtime.block_on(supervise(job, with_input))) {
        Ok(code) => Ok(Some(code)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(LaunchError::Io("run srun", error)),
    }
}

async fn supervise(job: &Job, with_input: bool) -> io::Result<u8> {
    let name = format!("ktune-slurm-{}", std::process::id());
    let mut srun = slurm::step_command(job, &name, with_input);
    srun.arg(std::env::current_exe()?).args(std::env::args_os().skip(1));
    // In a group of its own, it does not get the terminal's Ctrl-C.
    srun.process_group(0);
    // Nor may it read the terminal, so the input is copied to it.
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
        // TERM stops the tasks in seconds; the drain lets long ones finish.
        let terminated = notice == Notice::Terminate && slurm::terminate_step(job, &name).is_some();
        if let Some(pid) = child.id().filter(|_| !terminated) {
            let _ = kill(Pid::from_raw(pid as i32), DRAIN);
        }
    };
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
    // The signal may have come before the tasks could handle it.
    Ok(if signalled && code > 128 { INTERRUPTED } else { code })
}

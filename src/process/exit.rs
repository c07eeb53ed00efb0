//! How a process ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;

/// What Slurm and a terminal send to end or warn a job.
pub const INTERRUPTIONS: [Signal; 4] =
    [Signal::SIGTERM, Signal::SIGINT, Signal::SIGUSR1, Signal::SIGHUP];
/// A shell whose program died of a signal exits with this plus the signal's number.
const SHELL_OFFSET: i32 = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// By SIGKILL, from the kernel.
    OutOfMemory,
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        status.signal().map_or(Self::Code(status.code().unwrap_or(-1)), Self::Signal)
    }
}

impl Exit {
    pub fn may_be_interruption(self) -> bool {
        let number = match self {
            Self::Code(code) => code - SHELL_OFFSET,
            Self::Signal(number) => number,
            Self::OutOfMemory => libc::SIGKILL,
        };
        INTERRUPTIONS.iter().any(|&signal| signal as i32 == number)
    }

    /// Whether the processor stopped it for something that its own code did.
    pub fn is_program_fault(self) -> bool {
        matches!(self, Self::Signal(libc::SIGSEGV | libc::SIGFPE | libc::SIGILL | libc::SIGTRAP))
    }

    /// A sentence about `subject`, followed by the end of its output.
    pub fn describe(self, subject: &str, output: &str) -> String {
        let how = match self {
            Self::Code(code) => format!("exited with status {code}"),
            Self::Signal(number) => format!("was killed by {}", name_signal(number)),
            Self::OutOfMemory => "was killed for lack of memory".into(),
        };
        format!("{subject} {how}\n{output}").trim_end().into()
    }
}

fn name_signal(number: i32) -> String {
    let Ok(signal) = Signal::try_from(number) else { return format!("signal {number}") };
    let meaning = match signal {
        Signal::SIGSEGV => " (an invalid memory access)",
        Signal::SIGBUS => " (a misaligned or unmapped memory access)",
        Signal::SIGFPE => " (an arithmetic error, such as division by zero)",
        Signal::SIGILL => " (an illegal instruction)",
        Signal::SIGABRT => " (it aborted)",
        Signal::SIGKILL => " (perhaps for lack of memory)",
        _ => "",
    };
    format!("{signal}{meaning}")
}

//! Exit codes.

use std::process::ExitCode;

use super::output;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done,
    /// No winner, a failed sub-job, or unable to run.
    Failed,
    BadInput,
    /// Stopped early by a signal or Slurm's time limit, and resumable.
    Interrupted,
    /// The exit code of a program that did the work for this process, such as `srun`.
    Passed(u8),
}

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct BadInput(anyhow::Error);

/// Marks an error as caused by a spec, a file or an argument, for exit code 2.
pub fn bad_input(error: impl Into<anyhow::Error>) -> anyhow::Error {
    BadInput(error.into()).into()
}

pub fn finish(result: anyhow::Result<Exit>) -> ExitCode {
    let exit = result.unwrap_or_else(|error| {
        output::error(format_args!("{error:#}"));
        if error.is::<BadInput>() { Exit::BadInput } else { Exit::Failed }
    });
    output::flush();
    let code = match exit {
        Exit::Done if output::lost_a_result() => 1,
        Exit::Done => 0,
        Exit::Failed => 1,
        Exit::BadInput => 2,
        Exit::Interrupted => 3,
        Exit::Passed(code) => code,
    };
    crate::launch::leave_exit_code(code);
    ExitCode::from(code)
}

//! The `python` command, which runs a script and does its tuning.
//!
//! `interpreter` starts and watches the script. Each `call` that it makes is one run, and
//! `connection` carries the messages. The script's side is the package in `python/`.

mod call;
mod connection;
mod interpreter;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use self::connection::Connection;
use self::interpreter::{Event, Interpreter};
use super::session;
use super::{Exit, Options, output, runs};
use crate::launch::{self, Series};
use crate::task::Digest;

/// Run a Kernel Tuner or Triton script, with its tuning done by the whole allocation
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  ktune-slurm python tune_matmul.py
  srun -N4 -c16 --gres=gpu:1 ktune-slurm python tune_matmul.py --size 4096")]
pub struct Args {
    /// The interpreter
    #[arg(long, value_name = "PROGRAM", env = "KTUNE_PYTHON", default_value = "python3")]
    python: OsString,
    /// End a launch that takes longer, in every call [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = super::options::duration)]
    timeout: Option<Duration>,
    /// The script and its arguments, or anything else that Python takes, such as -m MODULE
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    script: Vec<OsString>,
}

pub fn run(options: &Options, args: &Args) -> anyhow::Result<Exit> {
    let settings = launch::Settings {
        reads_input: true,
        is_series: true,
        ..session::launch_settings(options)
    };
    session::lead_or_serve(&settings, |lead| {
        let is_restart = lead.is_restart();
        // A requeued job has the same arguments, but must resume.
        let (fresh, launch_timeout) = (options.fresh && !is_restart, args.timeout);
        let options = &Options { fresh, launch_timeout, ..options.clone() };
        let mut series = Series::new(lead).map_err(session::launch_error)?;
        let home = std::path::absolute(options.output.as_deref().unwrap_or(Path::new(runs::HOME)))?;
        let mark = unfinished_mark(&home, args);
        let resumes = mark.exists();
        let mut script = Interpreter::start(&args.python, &args.script, &home, take_stdout()?)?;
        let status = loop {
            match script.next()? {
                Event::Exited(status) => break status,
                Event::Called(stream) => {
                    fs::create_dir_all(&home).and_then(|()| File::create(&mark)).with_context(
                        || format!("cannot write in {}; give --output", home.display()),
                    )?;
                    let connection = Connection::new(stream.try_clone()?, stream);
                    let lead = series.next_run().map_err(session::launch_error)?;
                    let caller = call::Caller { options, resumes };
                    script.during_call(|| caller.serve(Box::new(lead), connection));
                    series.wait_idle().map_err(session::launch_error)?;
                }
            }
        };
        if !script.was_interrupted(status) {
            let _ = fs::remove_file(mark);
        }
        Ok(Exit::Passed(interpreter::exit_code(status)))
    })
}

/// Serves one call over standard input and output, for `import ktune` under plain Python.
pub fn serve_one(options: &Options) -> anyhow::Result<Exit> {
    let settings = launch::Settings { reads_input: true, ..session::launch_settings(options) };
    session::lead_or_serve(&settings, |lead| {
        let connection = Connection::new(io::stdin(), File::from(take_stdout()?));
        call::Caller { options, resumes: false }.serve(lead, connection);
        Ok(Exit::Done)
    })
}

/// A file that exists from a script's first call until the script ends by itself.
fn unfinished_mark(home: &Path, args: &Args) -> PathBuf {
    let element = std::env::var_os("SLURM_ARRAY_TASK_ID");
    home.join(format!(".unfinished-{:.8}", Digest::of(&(&args.script, element)).to_string()))
}

/// Returns the real standard output, which belongs to the script. Ours goes to standard error.
fn take_stdout() -> io::Result<OwnedFd> {
    output::flush();
    let stdout = io::stdout().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdout(io::stderr())?;
    Ok(stdout)
}

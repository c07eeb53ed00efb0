//! The `status` command.

use std::path::{Path, PathBuf};

use super::{Exit, Options, bad_input, output};
use crate::journal::{self, JournalError, Reader};
use crate::report::Overview;
use crate::report::status::Status;

/// Show where a run stands: its progress, its best so far, its nodes and the time left
///
/// It reads the journal and disturbs nothing, so it works from a login node while the run goes on.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  ktune-slurm status ktune-runs/convolution
  watch ktune-slurm status ktune-runs/convolution
  ktune-slurm status ktune-runs/convolution --json | jq .state")]
pub struct Args {
    /// The run's directory, or its journal
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::AnyPath)]
    directory: PathBuf,
}

pub fn run(options: &Options, args: &Args) -> anyhow::Result<Exit> {
    let mut reader = open_run(&args.directory)?;
    let overview = Overview::read(&mut reader)?;
    let status = Status::new(&overview, reader.is_live(), reader.damage());
    if options.json {
        output::json(&status)?;
    } else {
        output::painted_result(|palette| status.text(reader.directory(), palette));
    }
    Ok(Exit::Done)
}

/// Opens a run for reading, and warns of any damage.
pub fn open_run(path: &Path) -> anyhow::Result<Reader> {
    let classify = |error: JournalError| match error.is_bad_input() {
        true => bad_input(error),
        false => error.into(),
    };
    let reader = journal::read(path).map_err(classify)?;
    reader.damage().into_iter().for_each(output::warning);
    Ok(reader)
}

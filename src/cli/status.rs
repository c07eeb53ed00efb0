//! The `status` command.

use super::{Exit, Options, output, runs};
use crate::report::Overview;
use crate::report::status::Status;

/// Show a run's progress, its best result so far, its nodes and the time left
///
/// It only reads the journal, so it works from a login node while the run continues.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  ktune-slurm status
  watch ktune-slurm status ktune-runs/convolution
  ktune-slurm status ktune-runs/convolution --json | jq .state")]
pub struct Args {
    #[command(flatten)]
    run: runs::Choice,
}

pub fn run(options: &Options, args: &Args) -> anyhow::Result<Exit> {
    let mut reader = args.run.open()?;
    let overview = Overview::read(&mut reader)?;
    let status = Status::new(&overview, reader.is_live(), reader.damage());
    if options.json {
        output::json(&status)?;
    } else {
        output::painted_result(|palette| status.text(&reader.logs(), palette));
    }
    Ok(Exit::Done)
}

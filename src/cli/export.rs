//! The `export` command.

use std::path::PathBuf;

use super::{Exit, Options, bad_input, output};
use crate::journal;

/// Write a run's results to stdout, for other programs
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The run's directory
    directory: PathBuf,
    #[arg(long, value_parser = ["json"])]
    format: String,
}

pub fn run(_options: &Options, args: &Args) -> anyhow::Result<Exit> {
    let mut reader = journal::read(&args.directory).map_err(bad_input)?;
    reader.damage().into_iter().for_each(output::warning);
    output::json(&reader.results().collect::<Result<Vec<_>, _>>()?)?;
    Ok(Exit::Done)
}

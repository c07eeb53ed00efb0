//! The `schema` command.

use super::{Exit, Options, output};
use crate::spec;

/// Print the JSON Schema of a spec, which gives editors completion and help
///
/// Save it, and start each spec with `# yaml-language-server: $schema=ktune.schema.json`.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  ktune-slurm schema > ktune.schema.json")]
pub struct Args {}

pub fn run(_options: &Options, _args: &Args) -> anyhow::Result<Exit> {
    output::result(spec::SCHEMA.trim_end());
    Ok(Exit::Done)
}

//! The `replay` command.

use super::{Exit, Options};

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_options: &Options, _args: &Args) -> anyhow::Result<Exit> {
    anyhow::bail!("`replay` is not built yet")
}

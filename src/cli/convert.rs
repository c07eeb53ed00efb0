//! The `convert` command.

use super::{Exit, Options};

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_options: &Options, _args: &Args) -> anyhow::Result<Exit> {
    anyhow::bail!("`convert` is not built yet")
}

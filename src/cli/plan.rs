//! The `plan` command.

use super::{Exit, Options};

#[derive(Debug, Default, clap::Args)]
pub struct Args {}

pub fn run(_options: &Options, _args: &Args) -> anyhow::Result<Exit> {
    anyhow::bail!("`plan` is not built yet")
}

//! The `completions` command.

use super::{Exit, Options};

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_options: &Options, _args: &Args) -> anyhow::Result<Exit> {
    anyhow::bail!("`completions` is not built yet")
}

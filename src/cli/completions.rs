//! The `completions` command.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Exit, Options, output};

/// Print the script that completes commands and options in a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  source <(ktune-slurm completions bash)
  ktune-slurm completions zsh > ~/.zfunc/_ktune-slurm
  ktune-slurm completions fish > ~/.config/fish/completions/ktune-slurm.fish")]
pub struct Args {
    /// The shell to complete in
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(_options: &Options, args: &Args) -> anyhow::Result<Exit> {
    // Write to memory first, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "ktune-slurm", &mut script);
    // The bash generator spells the program's name in two ways, which breaks completion of options.
    let script = String::from_utf8_lossy(&script).replace("ktune__subcmd__slurm", "ktune__slurm");
    output::result(script.trim_end());
    Ok(Exit::Done)
}

//! The `agent` command.

use super::{Exit, Options, bad_input};
use crate::agent::AgentEnd;
use crate::launch::{self, Joined, Settings};

/// Work for a driver that was started with --listen
///
/// The agent may join and leave in mid-run. It gets the spec, the sources and the input files
/// from the driver, and runs whatever a holder of the key sends. In a Slurm job, every node of
/// the job joins.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  ktune-slurm agent --connect login1:7000
  ktune-slurm agent --connect login1:7000 --key-file ~/project.key
  srun -N2 -c16 --gres=gpu:4 ktune-slurm agent --connect login1:7000")]
pub struct Args {
    /// The driver's address; several are tried at once
    #[arg(long, value_name = "HOST:PORT", required = true, value_delimiter = ',')]
    connect: Vec<String>,
}

pub fn run(options: &Options, args: &Args) -> anyhow::Result<Exit> {
    let settings = Settings {
        listen: None,
        local_agent: false,
        key_file: options.key_file.clone(),
        lease: options.lease,
        connect_timeout: options.connect_timeout,
    };
    match launch::join(&args.connect, options.cache_dir.clone(), &settings) {
        Ok(Joined::Here(AgentEnd::Stopped)) => Ok(Exit::Done),
        Ok(Joined::Here(AgentEnd::Signalled)) => Ok(Exit::Interrupted),
        Ok(Joined::AsStep(code)) => Ok(Exit::Passed(code)),
        Err(error) if error.is_bad_input() => Err(bad_input(error)),
        Err(error) => Err(error.into()),
    }
}

//! The `internal` command, by which the program starts its own child processes.

use super::{Exit, Options};

/// Runs one of the program's own child processes.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    child: Child,
}

#[derive(Debug, clap::Subcommand)]
enum Child {
    Compiler,
    OpenclDevices,
    Runner,
    Probe,
    ProgramRunner,
    Cleanup,
    Watchdog(crate::agent::WatchdogArgs),
    Sharing { arguments: Vec<String> },
}

pub fn run(_options: &Options, args: &Args) -> anyhow::Result<Exit> {
    if matches!(args.child, Child::Compiler | Child::Runner) {
        crate::agent::ignore_slurms_warning();
    }
    match &args.child {
        Child::Compiler => crate::worker::compiler::serve(),
        Child::OpenclDevices => crate::backend::opencl::devices_main(),
        Child::Runner => crate::worker::runner::serve(),
        Child::Probe => crate::gpu::probe_main(),
        Child::ProgramRunner => crate::agent::program_runner_main(),
        Child::Cleanup => crate::agent::cleanup_main(),
        Child::Watchdog(args) => crate::agent::watchdog_main(args),
        Child::Sharing { arguments } => crate::doctor::sharing_main(arguments),
    }?;
    Ok(Exit::Done)
}

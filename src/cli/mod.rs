//! The commands. Only this module prints or picks an exit code.

mod agent;
mod check;
mod compile;
mod completions;
mod convert;
mod doctor;
mod exit;
mod export;
mod init;
mod internal;
mod man;
mod once;
mod options;
mod output;
mod plan;
mod progress;
mod replay;
mod report;
mod run;
mod schema;
mod status;
mod submit;
mod tune;

use std::process::ExitCode;

use clap::Parser;

pub use exit::{Exit, bad_input};
pub use options::Options;

/// Tunes GPU kernels and runs batches of GPU jobs, on one machine or across a Slurm allocation.
#[derive(Debug, Parser)]
#[command(name = "ktune-slurm", version)]
pub struct Cli {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Option<Command>,
}

// Each command's help is the comment on its `Args`.
#[derive(Debug, clap::Subcommand)]
enum Command {
    #[command(name = "python-free", visible_alias = "tune")]
    Tune(tune::Args),
    Run(run::Args),
    Check(check::Args),
    Compile(compile::Args),
    Once(once::Args),
    Replay(replay::Args),
    Plan(plan::Args),
    Submit(submit::Args),
    Agent(agent::Args),
    Status(status::Args),
    Report(report::Args),
    Export(export::Args),
    Init(init::Args),
    Convert(convert::Args),
    Doctor(doctor::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    Man(man::Args),
    #[command(hide = true)]
    Internal(internal::Args),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    output::set_up(&cli.options);
    exit::finish(dispatch(&cli))
}

fn dispatch(cli: &Cli) -> anyhow::Result<Exit> {
    let options = &cli.options;
    match &cli.command {
        Some(Command::Tune(args)) => tune::run(options, args),
        Some(Command::Run(args)) => run::run(options, args),
        Some(Command::Check(args)) => check::run(options, args),
        Some(Command::Compile(args)) => compile::run(options, args),
        Some(Command::Once(args)) => once::run(options, args),
        Some(Command::Replay(args)) => replay::run(options, args),
        Some(Command::Plan(args)) => plan::run(options, args),
        Some(Command::Submit(args)) => submit::run(options, args),
        Some(Command::Agent(args)) => agent::run(options, args),
        Some(Command::Status(args)) => status::run(options, args),
        Some(Command::Report(args)) => report::run(options, args),
        Some(Command::Export(args)) => export::run(options, args),
        Some(Command::Init(args)) => init::run(options, args),
        Some(Command::Convert(args)) => convert::run(options, args),
        Some(Command::Doctor(args)) => doctor::run(options, args),
        Some(Command::Schema(args)) => schema::run(options, args),
        Some(Command::Completions(args)) => completions::run(options, args),
        Some(Command::Man(args)) => man::run(options, args),
        Some(Command::Internal(args)) => internal::run(options, args),
        None => plan::run(options, &plan::Args::default()),
    }
}

//! The commands. Only this module prints or picks an exit code.
//!
//! Each command is in the file of its name, here or in `live`.
//! The other files are shared: `options` and `help` parse
//! the command line, `session` runs the driver and `progress` displays the run, `runs` opens a run
//! for reading, `rank` says which rank prints, `output` prints, and `exit` sets the exit code.

mod agent;
mod allocations;
mod capture;
mod check;
mod compile;
mod completions;
mod convert;
mod directory;
mod doctor;
mod exit;
mod export;
mod help;
mod init;
mod internal;
mod job_options;
mod late_metrics;
mod live;
mod man;
mod once;
mod options;
mod output;
mod plan;
mod progress;
mod rank;
mod replay;
mod report;
mod run;
mod runs;
mod schema;
mod script;
mod search_logs;
mod session;
mod sharing;
mod slurm_job;
mod staleness;
mod status;
mod store;
mod submit;
mod tune;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use clap::Parser;

pub use exit::{Exit, bad_input};
pub use options::Options;

/// Tunes GPU kernels and runs batches of GPU jobs, on one machine or across a Slurm allocation.
#[derive(Debug, Parser)]
#[command(
    name = "ktune-slurm",
    version,
    override_usage = "ktune-slurm [OPTIONS] [COMMAND | SPEC]",
    after_help = "With no command it tunes ./spec.yaml if there is one, and otherwise shows the slots.

Examples:
  ktune-slurm init kernel.cu
  srun -N4 -c16 --gres=gpu:1 ktune-slurm tune spec.yaml
  ktune-slurm --mps-share 25 run jobs.txt"
)]
pub struct Cli {
    #[command(flatten)]
    options: Options,
    /// A spec to tune; the same as `tune SPEC`
    #[arg(hide = true)]
    spec: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

// Each command's help is the comment on its `Args`.
#[derive(Debug, clap::Subcommand)]
enum Command {
    #[command(visible_alias = "python-free")]
    Tune(tune::Args),
    Run {
        #[command(flatten)]
        args: run::Args,
        #[command(flatten)]
        allocations: Box<allocations::AllocationOptions>,
    },
    Python(script::Args),
    Check(check::Args),
    Compile(compile::Args),
    Once(once::Args),
    Replay(replay::Args),
    Plan(plan::Args),
    Submit(submit::Args),
    Agent(agent::Args),
    Status(status::Args),
    Jobs(live::jobs::Args),
    Logs(live::logs::Args),
    Add(live::add::Args),
    Cancel(live::cancel::Args),
    Retry(live::retry::Args),
    Close(live::close::Args),
    Report(report::Args),
    Export(export::Args),
    Init(init::Args),
    Capture(capture::Args),
    Convert(convert::Args),
    Doctor(doctor::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    Man(man::Args),
    #[command(hide = true)]
    Internal(internal::Args),
}

impl Command {
    /// With `--json`, other commands run only on rank 0, so that only one document is printed.
    fn involves_every_rank(&self) -> bool {
        matches!(
            self,
            Self::Tune(_)
                | Self::Run { .. }
                | Self::Python(_)
                | Self::Compile(_)
                | Self::Once(_)
                | Self::Plan(_)
                | Self::Agent(_)
                | Self::Doctor(_)
                | Self::Internal(_)
        )
    }
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    if let Some(code) = crate::launch::nested_step::run_if_called() {
        return exit::finish(code.map(Exit::Passed).context("cannot start a job's step"));
    }
    if let Some(child) = internal::Child::of_this_process() {
        output::set_up(false, 0);
        return exit::finish(child.run());
    }
    crate::process::reserve_open_files();
    let (cli, warnings) = help::parse();
    output::set_up(cli.options.quiet, cli.options.verbose);
    if rank::is_first_of_step() {
        warnings.into_iter().for_each(output::warning);
    }
    exit::finish(dispatch(&cli))
}

fn dispatch(cli: &Cli) -> anyhow::Result<Exit> {
    let options = &cli.options;
    if let (Some(stray), Some(_)) = (&cli.spec, &cli.command) {
        let misplaced = || format!("{} must come after the command", stray.display());
        return Err(bad_input(anyhow!(help::unknown_command(stray).unwrap_or_else(misplaced))));
    }
    let is_solo = cli.command.as_ref().is_some_and(|command| !command.involves_every_rank());
    if options.json && is_solo && !rank::is_first_of_step() {
        return Ok(Exit::Done);
    }
    match &cli.command {
        Some(Command::Tune(args)) => tune::run(options, args),
        Some(Command::Run { args, allocations }) => run::run(options, args, allocations),
        Some(Command::Python(args)) => script::run(options, args),
        Some(Command::Check(args)) => check::run(options, args),
        Some(Command::Compile(args)) => compile::run(options, args),
        Some(Command::Once(args)) => once::run(options, args),
        Some(Command::Replay(args)) => replay::run(options, args),
        Some(Command::Plan(args)) => plan::run(options, args),
        Some(Command::Submit(args)) => submit::run(options, args),
        Some(Command::Agent(args)) => agent::run(options, args),
        Some(Command::Status(args)) => status::run(options, args),
        Some(Command::Jobs(args)) => live::jobs::run(options, args),
        Some(Command::Logs(args)) => live::logs::run(args),
        Some(Command::Add(args)) => live::add::run(options, args),
        Some(Command::Cancel(args)) => live::cancel::run(options, args),
        Some(Command::Retry(args)) => live::retry::run(options, args),
        Some(Command::Close(args)) => live::close::run(options, args),
        Some(Command::Report(args)) => report::run(options, args),
        Some(Command::Export(args)) => export::run(options, args),
        Some(Command::Init(args)) => init::run(options, args),
        Some(Command::Capture(args)) => capture::run(options, args),
        Some(Command::Convert(args)) => convert::run(options, args),
        Some(Command::Doctor(args)) => doctor::run(options, args),
        Some(Command::Schema(args)) => schema::run(options, args),
        Some(Command::Completions(args)) => completions::run(options, args),
        Some(Command::Man(args)) => man::run(options, args),
        Some(Command::Internal(args)) => internal::run(options, args),
        None => without_command(options, cli.spec.as_deref()),
    }
}

fn without_command(options: &Options, spec: Option<&Path>) -> anyhow::Result<Exit> {
    let usual = Some(Path::new("spec.yaml")).filter(|path| path.exists());
    // The other ranks of a step may not see rank 0's files.
    let is_follower = !rank::is_first_of_step();
    let Some(spec) = spec.or(usual) else { return plan::run(options, &plan::Args::default()) };
    if let Some(cause) = help::unknown_command(spec).filter(|_| !is_follower) {
        return Err(bad_input(anyhow!(cause)));
    }
    tune::run(options, &tune::Args { spec: spec.into() })
}

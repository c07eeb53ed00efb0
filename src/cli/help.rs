//! Reads the command line, and keeps each command's help to the options that it uses.

use clap::error::ErrorKind;
use clap::{Arg, Command, CommandFactory, Parser};

use super::Cli;
use super::options::{OUTPUT, REMOTE, SEARCH, SLOTS};

const ALWAYS: [&str; 3] = ["json", "quiet", "verbose"];

/// The shared options that a command uses, by id or by heading.
fn used_by(command: &str) -> &'static [&'static str] {
    match command {
        "python-free" | "submit" => &[OUTPUT, SEARCH, SLOTS, REMOTE],
        "run" => &[OUTPUT, "time_limit", "scheduler", SLOTS, REMOTE],
        "once" => &[OUTPUT, SLOTS, REMOTE],
        "compile" => &[OUTPUT, "time_limit", "compile_jobs", "cache_dir", "cache_size", REMOTE],
        "replay" => &[OUTPUT, SEARCH, "parallel"],
        "check" => &["strategy", "strategy_option", "max_evaluations"],
        "plan" => &[SLOTS],
        "agent" => &["cache_dir", "key_file", "connect_timeout"],
        "doctor" => &["cache_dir"],
        "report" => &["output"],
        _ => &[],
    }
}

/// Exits after help or a usage error.
pub fn parse() -> Cli {
    Cli::try_parse().unwrap_or_else(|error| {
        if error.kind() == ErrorKind::DisplayHelp {
            trimmed().get_matches();
        }
        error.exit()
    })
}

/// Every command accepts every shared option, so that options may come before the command.
fn trimmed() -> Command {
    let mut program = Cli::command();
    program.build();
    program.mut_subcommands(|command| {
        let used = used_by(command.get_name());
        let is_report = command.get_name() == "report";
        command.mut_args(|argument| match argument {
            unused if is_unused(&unused, used) => unused.hide(true),
            output if is_report && output.get_id() == "output" => {
                output.value_name("PATH").help("The .html file or the directory to write to")
            }
            other => other,
        })
    })
}

fn is_unused(argument: &Arg, used: &[&str]) -> bool {
    let is_named =
        |name: &&str| argument.get_id() == *name || argument.get_help_heading() == Some(name);
    argument.is_global_set() && !ALWAYS.iter().chain(used).any(is_named)
}

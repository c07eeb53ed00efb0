//! Detects a script that was given as a list of jobs. The lines of a script depend on each other,
//! so they must not run in separate shells.

use super::syntax;
use crate::spec::words::is_identifier;

/// The comments that batch systems read.
const DIRECTIVES: [&str; 9] =
    ["#SBATCH", "#PBS", "#BSUB", "#$", "#MSUB", "#COBALT", "#FLUX:", "#OAR", "#PJM"];

pub const HELP: &str = "each line of a job list runs in a shell of its own; put a job's steps on \
                        one line with `&&`, or run a script as one job with `ktune-slurm run -- \
                        bash FILE`";

/// The `#!` or the batch directive in this comment, which shows that the file is a script.
pub fn mark(comment: &str, is_first: bool) -> Option<&'static str> {
    let interpreter = comment.strip_prefix("#!").filter(|_| is_first);
    if interpreter.is_some_and(|path| path.trim_start().starts_with('/')) {
        return Some("#!");
    }
    DIRECTIVES.into_iter().find(|directive| {
        comment.strip_prefix(directive).is_some_and(|rest| rest.trim_start().starts_with('-'))
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// It only changes its own shell, as `cd` does.
    Setup,
    /// It reads a file into its shell, which may be the job itself or only prepare for one.
    Source,
    Work,
}

/// The error says why the line is not complete.
pub fn effect(line: &str) -> Result<Effect, String> {
    let commands = syntax::commands(line)?;
    let is_definition = |words: &Vec<&str>| {
        words[0] == "function" || words.iter().take(2).any(|word| word.ends_with("()"))
    };
    let closes = |words: &&Vec<&str>| words.contains(&"}");
    if commands.first().is_some_and(is_definition)
        && commands.iter().skip_while(|words| !closes(words)).count() == 1
    {
        return Ok(Effect::Setup);
    }
    // As in `cd data || exit 1`.
    let commands = commands.iter().filter(|words| words[0] != "exit");
    Ok(commands.map(|words| effect_of(words)).max().unwrap_or(Effect::Work))
}

fn effect_of(words: &[&str]) -> Effect {
    let is_assignment = |word: &&&str| {
        word.split_once('=').is_some_and(|(name, _)| is_identifier(name.trim_end_matches('+')))
    };
    let is_change = |verb: &str| {
        ["load", "add", "unload", "rm", "purge", "swap", "switch", "use", "restore", "reset"]
            .contains(&verb)
    };
    let has_value = |word: &&str| *word == "unlimited" || word.parse::<u64>().is_ok();
    match &words[words.iter().take_while(is_assignment).count()..] {
        [] | ["cd" | "pushd" | "popd" | "deactivate" | "wait", ..] => Effect::Setup,
        ["export" | "set" | "unset" | "alias" | "declare" | "readonly" | "shopt", first, ..]
        | ["umask" | "trap" | "ml", first, ..]
            if !first.starts_with('>') && !["-p", "list", "avail"].contains(first) =>
        {
            Effect::Setup
        }
        ["ulimit", rest @ ..] if rest.iter().any(has_value) => Effect::Setup,
        ["module", rest @ ..] if rest.iter().any(|word| is_change(word)) => Effect::Setup,
        ["conda" | "mamba" | "micromamba", "activate" | "deactivate", ..]
        | ["spack", "load" | "unload", ..]
        | ["spack", "env", "activate", ..] => Effect::Setup,
        ["exec", first, ..] if first.contains('>') => Effect::Setup,
        ["eval", script] if script.trim_start_matches('"').starts_with("$(") => Effect::Source,
        ["source" | ".", ..] => Effect::Source,
        _ => Effect::Work,
    }
}

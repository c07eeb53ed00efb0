//! A file with one shell line for each job.

use std::path::Path;

use super::{JobSpec, LARGEST_FILE_MIB};
use crate::expr::nearest;
use crate::spec::error::{Checked, Flaw};
use crate::spec::text::TextFile;
use crate::spec::words::is_in_word;
use crate::spec::{CommandLine, SpecError};

const MARK: &str = "#ktune";
const SETTINGS: [&str; 4] = ["gpus", "timeout", "retries", "cpu"];
/// Linux's limit on one argument, less its final NUL.
const LONGEST_LINE: usize = 128 * 1024 - 1;

/// A line may end in `#ktune gpus=2 timeout=10m retries=1 cpu='another line'`.
pub fn from_file(path: &Path) -> Result<Vec<JobSpec>, SpecError> {
    let file = TextFile::read(path, LARGEST_FILE_MIB)?;
    let jobs = read(&file.text).map_err(|flaw| flaw.into_error(&file))?;
    if jobs.is_empty() {
        return Err(SpecError::of_file(path, "it lists no jobs; write one shell line for each"));
    }
    Ok(jobs)
}

fn read(text: &str) -> Checked<Vec<JobSpec>> {
    let mut jobs = Vec::new();
    let (mut joined, mut start, mut end) = (String::new(), 0, 0);
    for raw in text.split_inclusive('\n') {
        if joined.is_empty() {
            start = end;
        }
        end += raw.len();
        // Files that were joined with `cat` have a byte-order mark in the middle.
        let line = raw.trim_start_matches('\u{feff}').trim_end();
        let flaw = |message: String| Flaw::new(start..end, message);
        if joined.is_empty() && line.trim_start().starts_with('#') {
            if settings_at(line.trim_start()) == Some(0) {
                return Err(flaw(format!("`{MARK}` belongs at the end of a job's own line")));
            }
            continue;
        }
        joined.push_str(line);
        if is_continued(&joined) {
            joined.pop();
            continue;
        }
        if !joined.trim().is_empty() {
            jobs.push(job(joined.trim(), flaw)?);
        }
        joined.clear();
    }
    if !joined.is_empty() {
        return Err(Flaw::new(start..end, "the last line ends in `\\`, but nothing follows"));
    }
    Ok(jobs)
}

/// As in the shell, a `\` that ends a comment joins nothing, or the next job would vanish into it.
/// Settings may go on, though.
fn is_continued(line: &str) -> bool {
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    // Outside a comment, a lone `\` at the end leaves the words unfinished.
    backslashes % 2 == 1
        && line.len() <= LONGEST_LINE
        && (shlex::split(line).is_none() || settings_at(line).is_some())
}

/// Where a comment with settings starts. One inside quotes is part of the command.
fn settings_at(line: &str) -> Option<usize> {
    let mut comments = line.match_indices('#').map(|(at, _)| at).filter(|&at| {
        (at == 0 || line[..at].ends_with(char::is_whitespace)) && settings_in(&line[at..]).is_some()
    });
    comments.find(|&at| shlex::split(&line[..at]).is_some())
}

/// What follows the mark. In capitals, or with a colon or a space, it may be prose, and so counts
/// only before a setting or a misspelt one.
fn settings_in(comment: &str) -> Option<&str> {
    let (word, rest) = comment.strip_prefix('#')?.trim_start().split_at_checked(MARK.len() - 1)?;
    if comment.starts_with(MARK) && rest.chars().next().is_none_or(char::is_whitespace) {
        return Some(rest);
    }
    let settings = rest.trim_start().trim_start_matches(':').trim_start();
    let (name, after) = settings.split_at(settings.find(|c| !is_in_word(c))?);
    let is_marked = word.eq_ignore_ascii_case(&MARK[1..]) && settings.len() < rest.len();
    (is_marked && after.starts_with('=') && nearest(name, SETTINGS).is_some()).then_some(settings)
}

fn job(line: &str, flaw: impl Fn(String) -> Flaw) -> Checked<JobSpec> {
    if line.len() > LONGEST_LINE {
        return Err(flaw("this line is longer than the 128 KiB that a shell can be given".into())
            .help("put it in a script"));
    }
    let (command, settings) = line.split_at(settings_at(line).unwrap_or(line.len()));
    let command = command.trim_end();
    let mut job = JobSpec::new(through_shell(command), command.into());
    let settings = settings_in(settings).unwrap_or_default();
    let settings = shlex::split(settings).ok_or_else(|| flaw("a quote is never closed".into()))?;
    let mut seen = Vec::new();
    for setting in &settings {
        let Some((name, text)) = setting.split_once('=').filter(|(_, text)| !text.is_empty())
        else {
            return Err(flaw(format!("expected NAME=VALUE, but found `{setting}`"))
                .help("write `#ktune gpus=2 timeout=10m retries=1`"));
        };
        if seen.contains(&name) {
            return Err(flaw(format!("`{name}` is given twice")));
        }
        seen.push(name);
        if name == "cpu" {
            job.cpu_alternative = Some(through_shell(text));
        } else if !job.set(name, text).map_err(&flaw)? {
            return Err(flaw(format!("unknown setting `{name}`")).suggest(name, SETTINGS));
        }
    }
    Ok(job)
}

fn through_shell(line: &str) -> CommandLine {
    CommandLine { words: ["/bin/sh", "-c", line].map(String::from).into(), environment: Vec::new() }
}

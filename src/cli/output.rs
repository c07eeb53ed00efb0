//! Writes to the terminal or the log. A closed pipe loses the text, and never the run.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use tracing::Level;

use super::Options;

static QUIET: AtomicBool = AtomicBool::new(false);

pub fn set_up(options: &Options) {
    QUIET.store(options.quiet, Ordering::Relaxed);
    let level = match options.verbose {
        0 => Level::WARN,
        1 => Level::DEBUG,
        _ => Level::TRACE,
    };
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level)
        .with_timer(tracing_subscriber::fmt::time::uptime())
        .log_internal_errors(false)
        .init();
}

/// What the command was run for, on stdout.
pub fn result(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

pub fn json(document: &impl Serialize) -> anyhow::Result<()> {
    result(serde_json::to_string(document)?);
    Ok(())
}

/// Progress, on stderr, unless `--quiet`.
pub fn remark(text: impl Display) {
    if !QUIET.load(Ordering::Relaxed) {
        to_stderr(&format!("{text}\n"));
    }
}

pub fn warning(text: impl Display) {
    to_stderr(&format!("warning: {text}\n"));
}

pub fn error(text: impl Display) {
    to_stderr(&format!("error: {text}\n"));
}

/// One write, so that the lines of several ranks do not mix.
fn to_stderr(line: &str) {
    let _ = io::stderr().write_all(line.as_bytes());
}

//! Reads lists of sub-jobs: shell lines, or a command and a table of parameters.
//!
//! `lines` reads the first kind, and `script` and `syntax` tell it from a script. For the second,
//! `rows` or `yaml_rows` reads the file into `cells`, and `table` fills the command. Both kinds
//! become a `list`.

mod cells;
mod lines;
mod list;
mod rows;
mod script;
mod syntax;
mod table;
mod yaml_rows;

use std::time::Duration;

pub use lines::from_file;
pub use list::{Demand, JobList, Limit};
pub use table::from_table;

use super::parse_duration;
use crate::expr::Value;
use crate::task::{Background, CommandLine, Digest};

const LARGEST_FILE_MIB: u64 = 256;
/// Linux's limit on one argument, less its final NUL.
const LONGEST_LINE: usize = 128 * 1024 - 1;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobSpec {
    pub command: CommandLine,
    /// The command is a line of a job list, as `/bin/sh -c LINE`. The node chooses the shell.
    pub is_line: bool,
    /// The command as a person would type it.
    pub display: String,
    pub parameters: Vec<(String, Value)>,
    pub gpus: Option<u32>,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    pub background: Option<Background>,
    /// Does the same work without a GPU.
    pub cpu_alternative: Option<CommandLine>,
}

impl JobSpec {
    pub fn new(command: CommandLine, display: String) -> Self {
        Self { command, display, ..Self::default() }
    }

    /// Names the job across invocations. Journals hold it, so it must never change.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.command)
    }

    /// Applies a setting other than `cpu`, and says whether there is one of that name.
    fn set(&mut self, name: &str, text: &str) -> Result<bool, String> {
        let count = |most: u32| {
            let count = text.parse().ok().filter(|count| *count <= most);
            count
                .ok_or_else(|| format!("`{name}` is a whole number from 0 to {most}, not `{text}`"))
        };
        match name {
            "gpus" => self.gpus = Some(count(64)?),
            "retries" => self.retries = Some(count(1000)?),
            "timeout" => self.timeout = Some(parse_duration(text)?),
            "background" => self.background = Some(text.parse()?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

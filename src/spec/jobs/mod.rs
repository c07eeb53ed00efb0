//! Reads lists of sub-jobs: shell lines, or a command and a table of parameters.
//!
//! `lines` reads the first kind. For the second, `rows` reads the file and `table` fills the command.

mod lines;
mod rows;
mod table;

use std::time::Duration;

pub use lines::from_file;
pub use table::from_table;

use super::{CommandLine, parse_duration};
use crate::expr::Value;

const LARGEST_FILE_MIB: u64 = 256;

#[derive(Debug, Clone, PartialEq)]
pub struct JobSpec {
    pub command: CommandLine,
    /// The command as a person would type it.
    pub display: String,
    pub parameters: Vec<(String, Value)>,
    pub gpus: Option<u32>,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    /// Does the same work without a GPU.
    pub cpu_alternative: Option<CommandLine>,
}

impl JobSpec {
    pub fn new(command: CommandLine, display: String) -> Self {
        Self {
            command,
            display,
            parameters: Vec::new(),
            gpus: None,
            timeout: None,
            retries: None,
            cpu_alternative: None,
        }
    }

    /// Applies `gpus`, `timeout` or `retries`, and says whether the name is one of them.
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
            _ => return Ok(false),
        }
        Ok(true)
    }
}

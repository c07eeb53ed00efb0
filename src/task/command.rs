//! A program to start.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A program to start, with no shell. Journals store its digest, so its fields must not change.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandLine {
    /// The program, then its arguments.
    pub words: Vec<String>,
    pub environment: Vec<(String, String)>,
}

/// What happens to the processes that a program leaves running.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Background {
    /// They are part of the work, which ends when they have all exited.
    #[default]
    Wait,
    /// They are helpers, such as a monitor or a server, and are ended with the program.
    End,
}

impl FromStr for Background {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "wait" => Ok(Self::Wait),
            "end" => Ok(Self::End),
            _ => Err(format!("`background` is `wait` or `end`, not `{text}`")),
        }
    }
}

//! The journal: whole, versioned records, one a line, appended as they arrive.
//!
//! `record` says what is stored, and `line` how a record is tagged and sealed. The one `writer` of
//! a directory holds its `lock`; a `reader` takes none. Both go through `scan`, which skips damage.
//! `logs` keeps the output of sub-jobs beside it, and `presence` notices a directory that has gone.

mod error;
mod line;
mod lock;
pub mod logs;
mod past;
mod presence;
mod reader;
mod record;
mod scan;
mod survey;
#[cfg(test)]
mod tests;
mod writer;

pub use error::JournalError;
pub use past::Past;
pub use reader::{Reader, read};
pub use record::{
    AgentChange, AgentEvent, Best, BuiltWith, Compromise, End, Ending, Entry, Finalist, JobEntry,
    Note, ParameterValues, Parameters, Progress, Purpose, Record, SizeEntry, Start, Subject, Tally,
    TuningSubject, Verdict, Verification,
};
pub use survey::{Conditions, Location, Stamp, Survey};
pub use writer::Journal;

/// The journal's name in a run's directory.
pub const FILE_NAME: &str = "journal.jsonl";

//! The journal: whole, versioned records, one a line, appended as they arrive.

mod record;

pub use record::{
    AgentChange, AgentEvent, Best, Compromise, End, Ending, Entry, Finalist, JobEntry, Note,
    ParameterValues, Parameters, Progress, Purpose, Record, Seconds, SizeEntry, Start, Subject,
    Tally, TuningSubject, Verdict,
};

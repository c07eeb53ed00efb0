//! A change to a batch's jobs that is not a result.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Metrics by name. `None` removes the value that another regex gave.
pub type LateValues = BTreeMap<String, Option<f64>>;

/// Jobs are named by their keys.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobChange {
    /// The jobs are in `control/added/ID.json`, which only the run's owner can have written.
    Added { id: String, jobs: u64 },
    /// These running jobs are being stopped. Each gets its result when it has ended.
    Cancelling(Vec<String>),
    /// The user asked for these jobs to run again. Their results so far never count again.
    Retried(Vec<String>),
    /// The results so far of these jobs do not count in this invocation. A later invocation decides
    /// that anew, from the order of the results.
    Outdated(Vec<String>),
    /// These jobs failed under the driver from which this one took over, and do not run again.
    StillFailed(Vec<String>),
    /// These values were read from the jobs' logs, and belong to their results so far.
    Metrics(BTreeMap<String, LateValues>),
    /// The logs of these jobs could not be read, so the values of redefined metrics are removed.
    StaleMetrics(BTreeMap<String, LateValues>),
    /// The run no longer waits for more jobs.
    Closed,
}

impl JobChange {
    /// Takes the keys of a change of the same kind. Returns a change of another kind.
    pub fn merge(&mut self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Cancelling(keys), Self::Cancelling(more))
            | (Self::Retried(keys), Self::Retried(more))
            | (Self::StillFailed(keys), Self::StillFailed(more))
            | (Self::Outdated(keys), Self::Outdated(more)) => keys.extend(more),
            (_, other) => return Some(other),
        }
        None
    }
}

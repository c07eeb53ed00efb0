//! The results of a search that have been read from the journal.

use std::collections::{BTreeMap, HashSet};

use super::consensus::Evaluation;
use super::standings::Standing;
use crate::journal::Entry;
use crate::task::{Config, Outcome};

/// The journal's results, kept until a device of the class joins.
#[derive(Default)]
pub struct Restored {
    /// Hashes in place of configurations, since a journal may hold millions.
    pub successes: HashSet<u64>,
    /// A failure may be followed by a result that replaces it.
    pub failures: BTreeMap<Config, Failure>,
    /// Successes that no vote has confirmed. A later entry may declare them wrong.
    pub unconfirmed: BTreeMap<Config, (Evaluation, Standing)>,
    /// Entries whose values change under the current metrics and objective.
    pub rescored: BTreeMap<Config, Entry>,
}

pub struct Failure {
    pub outcome: Outcome,
    pub is_retried: bool,
    pub seconds: f64,
}

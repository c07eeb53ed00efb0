//! What earlier trials on this node found, which saves later ones from measuring.

use std::collections::hash_map::Entry;
use std::mem;

use rustc_hash::FxHashMap;

use crate::spec::Digest;
use crate::task::{Measurement, Outcome, Sharing, TaskId};

/// At least this many measurements are remembered, and at most twice as many.
const GENERATION: usize = 16_384;

/// A trial's fingerprint and the class of its slots.
pub type Identity = (Digest, usize);

#[derive(Clone)]
pub struct Loan {
    pub measurement: Measurement,
    pub slot: usize,
    pub sharing: Sharing,
}

#[derive(Default)]
pub struct Memo {
    recent: FxHashMap<Identity, Loan>,
    older: FxHashMap<Identity, Loan>,
    /// For each trial that is being measured, those that wait to borrow from it.
    followers: FxHashMap<Identity, Vec<TaskId>>,
    /// In ms, by problem size and class.
    best_times: FxHashMap<(usize, usize), f64>,
}

impl Memo {
    /// Other failures may be the device's or the moment's, and so are not lent.
    pub fn remember(&mut self, identity: Identity, loan: Loan) {
        if !matches!(loan.measurement.outcome, Outcome::Ok | Outcome::WrongOutput) {
            return;
        }
        if self.recent.len() >= GENERATION {
            self.older = mem::take(&mut self.recent);
        }
        self.recent.insert(identity, loan);
    }

    pub fn loan(&self, identity: &Identity) -> Option<&Loan> {
        self.recent.get(identity).or_else(|| self.older.get(identity))
    }

    /// Makes the task the one that measures this identity and says so, or else makes it follow.
    pub fn lead_or_follow(&mut self, identity: Identity, task: TaskId) -> bool {
        match self.followers.entry(identity) {
            Entry::Occupied(followers) => {
                followers.into_mut().push(task);
                false
            }
            Entry::Vacant(place) => {
                place.insert(Vec::new());
                true
            }
        }
    }

    pub fn take_followers(&mut self, identity: &Identity) -> Vec<TaskId> {
        self.followers.remove(identity).unwrap_or_default()
    }

    pub fn note_time(&mut self, size: usize, class: usize, time: f64) {
        let best = self.best_times.entry((size, class)).or_insert(time);
        *best = best.min(time);
    }

    pub fn best_time(&self, size: usize, class: usize) -> Option<f64> {
        self.best_times.get(&(size, class)).copied()
    }
}

//! Runs fewer compilers at a time after one was killed for lack of memory.

use super::{ChildId, Supervisor};

/// After so many builds without a kill, one more compiler may run.
const BUILDS_TO_RECOVER: u32 = 50;

#[derive(Default)]
pub struct Throttle {
    /// The most compilers that may be busy; none allows all.
    limit: Option<usize>,
    builds_since_change: u32,
}

impl Throttle {
    pub fn allows(&self, compilers: usize) -> bool {
        self.limit.is_none_or(|limit| compilers <= limit)
    }

    /// A build that does not fit even alone says nothing about how many others fit.
    pub fn note_build(&mut self, was_too_large: bool) {
        if was_too_large {
            self.limit = None;
        }
        self.builds_since_change += 1;
        if self.builds_since_change >= BUILDS_TO_RECOVER {
            *self = Self { limit: self.limit.map(|limit| limit + 1), builds_since_change: 0 };
        }
    }
}

impl Supervisor {
    /// The child's own report of its failure follows.
    pub(super) fn killed_for_memory(&mut self, child: ChildId) {
        let Some(lane) = self.lane_of(child) else { return };
        let Some(work) = &mut self.lanes[lane].work else { return };
        if work.most_at_once == 1 {
            work.is_too_large = true;
            return;
        }
        let limit = (work.most_at_once / 2).min(self.throttle.limit.unwrap_or(usize::MAX));
        if self.throttle.limit.is_none() {
            let plural = if limit == 1 { "" } else { "s" };
            self.warn(format!(
                "a compiler was killed for lack of memory. Its build is tried again, with only \
                 {limit} compiler{plural} at a time; more memory would be faster"
            ));
        }
        self.throttle = Throttle { limit: Some(limit), builds_since_change: 0 };
        self.requeue_build(lane);
    }
}

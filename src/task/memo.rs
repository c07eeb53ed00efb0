//! Lets twins, which are trials with identical binaries and launches, share one measurement.
//!
//! The first of its identity leads, and the others follow until it has a loan for them. An agent
//! keeps one memo for its node, and the driver one for the run.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::mem;

use rustc_hash::FxHashMap;

pub struct Memo<Identity, CachedResult, Follower> {
    /// At least this many loans are remembered, and at most twice as many.
    generation: usize,
    recent: FxHashMap<Identity, CachedResult>,
    older: FxHashMap<Identity, CachedResult>,
    /// Has an entry for each identity that is being measured.
    followers: FxHashMap<Identity, Vec<Follower>>,
}

impl<Identity: Eq + Hash, CachedResult, Follower> Memo<Identity, CachedResult, Follower> {
    pub fn new(generation: usize) -> Self {
        Self {
            generation,
            recent: FxHashMap::default(),
            older: FxHashMap::default(),
            followers: FxHashMap::default(),
        }
    }

    pub fn remember(&mut self, identity: Identity, cached_result: CachedResult) {
        if self.recent.len() >= self.generation {
            self.older = mem::take(&mut self.recent);
        }
        self.recent.insert(identity, cached_result);
    }

    pub fn cached_result(&self, identity: &Identity) -> Option<&CachedResult> {
        self.recent.get(identity).or_else(|| self.older.get(identity))
    }

    /// Returns whether the caller is the one to measure this identity. If so, it must end its lead
    /// with `take_followers`, whatever comes of it.
    pub fn lead(&mut self, identity: Identity) -> bool {
        match self.followers.entry(identity) {
            Entry::Occupied(_) => false,
            Entry::Vacant(place) => {
                place.insert(Vec::new());
                true
            }
        }
    }

    pub fn has_leader(&self, identity: &Identity) -> bool {
        self.followers.contains_key(identity)
    }

    /// For an identity that has a leader.
    pub fn follow(&mut self, identity: Identity, follower: Follower) {
        self.followers.entry(identity).or_default().push(follower);
    }

    pub fn take_followers(&mut self, identity: &Identity) -> Vec<Follower> {
        self.followers.remove(identity).unwrap_or_default()
    }

    #[cfg(test)]
    pub fn leaders(&self) -> usize {
        self.followers.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_generation_is_kept_and_no_more_than_two() {
        let mut memo = Memo::<u32, u32, ()>::new(4);
        (0..9).for_each(|identity| memo.remember(identity, 10 * identity));
        let kept: Vec<u32> =
            (0..9).filter_map(|identity| memo.cached_result(&identity).copied()).collect();
        assert_eq!(kept, [40, 50, 60, 70, 80]);
    }
}

//! Keeps pools sorted, so that assigning a task does not have to look at every pool.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::Scheduler;
use crate::driver::cluster::PoolId;

/// Pools in the order of a key that changes.
#[derive(Debug)]
pub struct Index<K> {
    keys: BTreeMap<PoolId, K>,
    order: BTreeSet<(K, PoolId)>,
}

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self { keys: BTreeMap::new(), order: BTreeSet::new() }
    }
}

impl<K: Ord + Copy> Index<K> {
    /// With no key, the pool is left out.
    pub fn set(&mut self, pool: PoolId, key: Option<K>) {
        if let Some(old) = self.keys.remove(&pool) {
            self.order.remove(&(old, pool));
        }
        if let Some(key) = key {
            self.keys.insert(pool, key);
            self.order.insert((key, pool));
        }
    }

    pub fn first(&self) -> Option<(K, PoolId)> {
        self.order.first().copied()
    }
}

impl Scheduler {
    /// Sorts again the pools of the agents that have changed.
    pub(super) fn reindex(&mut self) {
        for agent in mem::take(&mut self.stale) {
            self.index_free_pools(agent);
            if self.task_source.builds_travel() {
                self.index_relay(agent);
            }
        }
    }
}

//! The tasks that wait for a seat.

use std::collections::BTreeMap;

use crate::task::{Isolation, TaskId};

/// What a task needs of a seat.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Need {
    /// Empty allows any.
    pub slots: Vec<u32>,
    pub isolation: Isolation,
    pub gpus: u32,
    /// It may be sent to a worker that has not yet answered for earlier ones.
    pub stackable: bool,
}

impl Need {
    pub fn admits(&self, slot: usize) -> bool {
        self.slots.is_empty() || self.slots.contains(&(slot as u32))
    }
}

/// Tasks with equal needs stand in one line, so that finding the next to start takes a look at
/// each line's head, however long the lines are.
#[derive(Default)]
pub struct Queue {
    lines: Vec<(Need, BTreeMap<u64, TaskId>)>,
}

impl Queue {
    pub fn push(&mut self, need: Need, order: u64, task: TaskId) {
        match self.lines.iter_mut().find(|(other, _)| *other == need) {
            Some((_, line)) => drop(line.insert(order, task)),
            None => self.lines.push((need, BTreeMap::from([(order, task)]))),
        }
    }

    pub fn remove(&mut self, order: u64) {
        self.lines.retain_mut(|(_, line)| line.remove(&order).is_none() || !line.is_empty());
    }

    /// The earliest task among those whose need is not one of `unmet`.
    pub fn first(&self, unmet: &[Need]) -> Option<(&Need, TaskId)> {
        let open = self.lines.iter().filter(|(need, _)| !unmet.contains(need));
        let heads = open.filter_map(|(need, line)| Some((need, line.first_key_value()?)));
        heads.min_by_key(|(_, (order, _))| **order).map(|(need, (_, task))| (need, *task))
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    #[cfg(test)]
    pub fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.lines.iter().flat_map(|(_, line)| line.values().copied())
    }
}

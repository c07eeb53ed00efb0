//! A pretend agent. With no compilers, a slot compiles its trial and then runs it. With some, a
//! trial that needs compiling holds one of those throughout, and never waits for its slot.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Effect;
use crate::protocol::{LinkId, ToAgent};
use crate::task::{
    Capacity, Outcome, Report, Sharing, SlotInfo, Span, Task, TaskId, Timeline, Work,
};

pub struct Node {
    pub capacity: Capacity,
    pub link: Option<LinkId>,
    allowed: u32,
    retired: BTreeSet<u32>,
    /// With whether each came with its binary.
    queue: VecDeque<(Task, bool)>,
    /// The slots that each running task holds; none for one that holds a compiler.
    running: BTreeMap<TaskId, Option<Vec<u32>>>,
    /// The reports that running trials will give, if the driver has them measured.
    pub claimed: BTreeMap<TaskId, Box<Report>>,
}

pub struct Start {
    pub task: Task,
    pub slot: Option<u32>,
    is_built: bool,
}

impl Node {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            link: None,
            allowed: 0,
            retired: BTreeSet::new(),
            queue: VecDeque::new(),
            running: BTreeMap::new(),
            claimed: BTreeMap::new(),
        }
    }

    pub fn disconnect(&mut self) -> Option<LinkId> {
        std::mem::replace(self, Self::new(self.capacity.clone())).link
    }

    /// Returns the tasks that it gives back.
    pub fn hear(&mut self, message: ToAgent) -> Vec<TaskId> {
        match message {
            ToAgent::Allow(slots) => self.allowed = slots,
            ToAgent::Assign(tasks) => {
                self.queue.extend(tasks.into_iter().map(|task| (task, false)))
            }
            ToAgent::AssignBuilt { task, .. } => self.queue.push_back((task, true)),
            ToAgent::Decisions { forget, .. } => {
                forget.into_iter().for_each(|task| self.free(task))
            }
            ToAgent::Recall(tasks) => return self.give_back(|task| tasks.contains(&task.id)),
            ToAgent::Drain => return self.give_back(|_| true),
            ToAgent::Retire(slots) => {
                self.retired.extend(slots);
                return self.give_back(|_| true);
            }
            _ => {}
        }
        Vec::new()
    }

    fn give_back(&mut self, is_wanted: impl Fn(&Task) -> bool) -> Vec<TaskId> {
        let wanted = self
            .queue
            .iter()
            .filter(|(task, _)| is_wanted(task))
            .map(|(task, _)| task.id)
            .collect();
        self.queue.retain(|(task, _)| !is_wanted(task));
        wanted
    }

    pub fn free(&mut self, task: TaskId) {
        self.running.remove(&task);
        self.claimed.remove(&task);
    }

    pub fn start_next(&mut self) -> Option<Start> {
        let mut queued = self.queue.iter().enumerate();
        let (at, slots) = queued.find_map(|(at, (task, is_built))| {
            Some((at, self.slots_for(task, self.takes_compiler(task, *is_built))?))
        })?;
        let (task, is_built) = self.queue.remove(at)?;
        let slot = slots.first().copied();
        let held = if self.takes_compiler(&task, is_built) { None } else { Some(slots) };
        self.running.insert(task.id, held);
        Some(Start { task, slot, is_built })
    }

    fn takes_compiler(&self, task: &Task, is_built: bool) -> bool {
        matches!(task.work, Work::Trial(_)) && !is_built && self.capacity.compilers > 0
    }

    fn slots_for(&self, task: &Task, takes_compiler: bool) -> Option<Vec<u32>> {
        let compiling = self.running.values().filter(|held| held.is_none()).count();
        if takes_compiler && compiling >= self.capacity.compilers as usize {
            return None;
        }
        let needed = match &task.work {
            Work::Trial(_) => 1,
            Work::Build { .. } => 0,
            Work::Job(job) => job.gpus as usize,
        };
        let placed = &task.placement.slots;
        let is_free = |slot: &u32| {
            (placed.is_empty() || placed.contains(slot))
                && !self.retired.contains(slot)
                && (takes_compiler
                    || !self.running.values().flatten().flatten().any(|busy| busy == slot))
        };
        let slots: Vec<u32> = (0..self.allowed).filter(is_free).take(needed).collect();
        (slots.len() == needed).then_some(slots)
    }
}

impl Start {
    pub fn report(self, effect: Effect, slot: Option<&SlotInfo>, now: f64) -> Report {
        let lane = self.slot.unwrap_or(0);
        let (is_build, ship) = match self.task.work {
            Work::Build { ship, .. } => (true, ship),
            _ => (false, false),
        };
        let compile = if self.is_built { 0.0 } else { effect.compile };
        let compiled = effect.measurement.outcome != Outcome::CompileFailed;
        let run = (compiled && !is_build).then_some(effect.run);
        let sharing = slot.map_or(Sharing::Alone, |slot| slot.class.sharing);
        Report {
            slot: self.slot,
            timeline: Timeline {
                compile: (compile > 0.0).then_some(Span { lane, start: now, seconds: compile }),
                run: run.map(|seconds| Span { lane, start: now + compile, seconds }),
                // A failure takes its slot's time, but no samples.
                measure: run.filter(|_| effect.measurement.outcome == Outcome::Ok).unwrap_or(0.0),
                ..Timeline::default()
            },
            fingerprint: effect.fingerprint.filter(|_| run.is_some()),
            binary: (ship && compiled).then(Vec::new),
            ..Report::bare(self.task.id, effect.measurement, sharing)
        }
    }
}

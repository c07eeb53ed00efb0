//! What the scheduler needs from a source of tasks.

use std::collections::VecDeque;

use super::cluster::{AgentId, Cluster, DeviceId, Location, PoolKind};
use super::cost::Cost;
use super::history::Timing;
use super::recorder::Recorder;
use crate::task::{Isolation, Outcome, Report, Target, Timeline, Work};

/// A task is set aside when this many agents have died holding it.
pub const DEADLY_TRIES: usize = 3;

/// A task before it is leased. It keeps its past as it moves between agents.
#[derive(Debug, Clone)]
pub struct PendingTask {
    pub work: Work,
    pub isolation: Isolation,
    /// The campaign's own note of what it is for.
    pub tag: usize,
    /// How many of its pool's places it takes.
    pub weight: u32,
    /// Seconds, compiling included.
    pub predicted: Option<f64>,
    /// The agents that went silent while they held it.
    pub lost_with: Vec<AgentId>,
    /// It may be what kills agents, so no agent holds two such at once.
    pub suspect: bool,
    /// It failed on this device, and runs again to tell whose fault that was.
    pub control_run_for: Option<DeviceId>,
    /// It has been asked back from a queue once.
    pub recalled: bool,
    /// Its compiling, where that has an entry of its own.
    pub build: Option<Box<Timeline>>,
}

impl PendingTask {
    pub fn new(work: Work, tag: usize) -> Self {
        Self {
            work,
            isolation: Isolation::Shared,
            tag,
            weight: 1,
            predicted: None,
            lost_with: Vec::new(),
            suspect: false,
            control_run_for: None,
            recalled: false,
            build: None,
        }
    }
}

/// An order for one particular slot, which skips the queue.
#[derive(Debug)]
pub struct PinnedTask {
    pub device: DeviceId,
    pub order: PendingTask,
}

/// Room for one more task in a pool.
#[derive(Debug, Clone, Copy)]
pub struct FreeResources<'a> {
    pub lane: PoolKind,
    /// None for cores and compilers, even those that build for a lane of slots.
    pub target: Option<&'a Target>,
    /// The pool's usable GPUs, and its slots on each.
    pub gpus: u32,
    pub slots_per_gpu: u32,
    /// Places not yet taken.
    pub room: u32,
    pub takes_suspects: bool,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "it is only ever a return value")]
pub enum Offer {
    PendingTask(PendingTask),
    /// Another pool of the same lane may have better luck.
    NotHere,
    Nothing,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Status {
    Working,
    Done,
    /// There is no point in going on.
    Hopeless(String),
}

/// How far a campaign has been told to wrap up. Each step includes those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    #[default]
    None,
    /// Start no new task.
    WindDown,
    /// Do not wait for tasks in flight, and keep what remains short.
    Hurry,
}

#[derive(Debug, Clone, Copy)]
pub struct Outlook {
    /// The tasks that it means to have results for, reused ones included.
    pub total: Option<u64>,
    /// The predicted cost of those with no result yet.
    pub remaining: Option<Cost>,
    pub phase: &'static str,
}

pub trait TaskSource {
    /// Slots came into use or went out of it.
    fn cluster_changed(&mut self, cluster: &Cluster, recorder: &mut Recorder);

    /// Whether it may ever have a task for pools of this lane. The others are never asked about.
    fn uses(&self, lane: PoolKind) -> bool;

    fn next(&mut self, opening: &FreeResources<'_>, cluster: &Cluster) -> Offer;

    /// Moves on whatever does not wait for an opening.
    fn pinned_tasks(&mut self, _cluster: &Cluster, _ledger: &mut Recorder) -> Vec<PinnedTask> {
        Vec::new()
    }

    /// The devices that have fallen into doubt since the last call, or with false, come out of it.
    fn take_doubts(&mut self) -> Vec<(DeviceId, bool)> {
        Vec::new()
    }

    /// Returns whether this is the task's last word, and not an attempt that will be repeated.
    fn finished(
        &mut self,
        order: &PendingTask,
        report: Report,
        place: &Location<'_>,
        recorder: &mut Recorder,
    ) -> bool;

    /// The order was not carried out.
    fn put_back(&mut self, order: PendingTask);

    /// The order's failure may have been its device's, so it is to run again.
    fn reopen(&mut self, order: PendingTask, failure: Outcome, recorder: &mut Recorder);

    fn wrap_up(&mut self, urgency: Urgency);

    /// No slot that remains can do what is left. Returns why the run is incomplete, if it is.
    fn give_up(&mut self, recorder: &mut Recorder) -> Option<String>;

    fn status(&self) -> Status;

    /// Records its verdicts. Returns whether tasks were left undone.
    fn conclude(&mut self, recorder: &mut Recorder) -> bool;

    fn outlook(&self) -> Outlook;

    /// Grows each time that `next` gave nothing only because a search needs more time.
    fn empty_steps(&self) -> u64 {
        0
    }

    /// Whether it is complete when its time is up, as a search is and a batch is not.
    fn has_budget(&self) -> bool {
        false
    }

    /// Whether a binary built on one node is of use on another.
    fn builds_travel(&self) -> bool {
        false
    }

    /// What later runs can learn costs from.
    fn timings(&self) -> Vec<Timing> {
        Vec::new()
    }
}

/// Orders that came back, and go out again before any new one.
#[derive(Debug, Default)]
pub struct Returned(VecDeque<PendingTask>);

impl Returned {
    pub fn push(&mut self, order: PendingTask) {
        self.0.push_back(order);
    }

    pub fn take(
        &mut self,
        opening: &FreeResources<'_>,
        fits: impl Fn(&PendingTask) -> bool,
    ) -> Option<PendingTask> {
        let allowed =
            |order: &PendingTask| (opening.takes_suspects || !order.suspect) && fits(order);
        self.0.remove(self.0.iter().position(allowed)?)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = PendingTask> {
        self.0.drain(..)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

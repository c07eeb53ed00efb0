//! Tasks in agents' hands, and the ways that they come back.

use std::collections::BTreeMap;

use super::Scheduler;
use super::duplicates::Grant;
use crate::driver::cluster::{AgentId, AgentStatus, ClassId, PoolId};
use crate::driver::cost::Cost;
use crate::driver::task_source::{DEADLY_TRIES, PendingTask};
use crate::journal::{Entry, Purpose};
use crate::protocol::LinkId;
use crate::task::{Measurement, Outcome, Placement, Report, Task, TaskId, Timeline, Work};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeaseKind {
    Ordinary,
    /// For this one slot.
    PinnedTask(u32),
    /// Only to be built, for slots of this class elsewhere.
    BuildFor(ClassId),
    /// Its binary was sent with it.
    Prebuilt,
}

#[derive(Debug)]
pub struct Lease {
    pub order: PendingTask,
    pub pool: PoolId,
    pub terms: LeaseKind,
    pub grant: Option<Grant>,
    since: f64,
}

impl Lease {
    pub fn load(&self) -> u32 {
        if self.terms == LeaseKind::Prebuilt { 0 } else { self.order.weight }
    }
}

/// A task whose agent's link has closed, and which may still be running there.
#[derive(Debug)]
pub struct LostTask {
    pub agent: AgentId,
    pub link: LinkId,
    /// The agent gave no notice, so this task may be the cause.
    died: bool,
    task: TaskId,
    lease: Lease,
}

/// Each lease has a number of its own, so that a late answer to an earlier one finds nothing.
#[derive(Debug, Default)]
pub struct Leases {
    held: BTreeMap<TaskId, Lease>,
    lost: Vec<LostTask>,
    granted: u64,
}

impl Leases {
    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn any_lost(&self) -> bool {
        !self.lost.is_empty()
    }

    pub fn get_mut(&mut self, task: TaskId) -> Option<&mut Lease> {
        self.held.get_mut(&task)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&TaskId, &Lease)> {
        self.held.iter()
    }
}

impl Scheduler {
    pub(super) fn lease(&mut self, pool: PoolId, order: PendingTask, terms: LeaseKind) -> Task {
        let id = TaskId(self.leases.granted);
        self.leases.granted += 1;
        let lease = Lease { order, pool, terms, grant: None, since: self.recorder.now };
        let task = Task { id, work: self.work_of(&lease), placement: self.placement_of(&lease) };
        let pool = self.cluster.pool_mut(pool);
        pool.load += lease.load();
        pool.prebuilt += u32::from(terms == LeaseKind::Prebuilt);
        let agent = pool.agent;
        self.stale.insert(agent);
        let member = self.cluster.member_mut(agent);
        member.leases.insert(id);
        member.suspects += u32::from(lease.order.suspect);
        self.leases.held.insert(id, lease);
        task
    }

    fn work_of(&self, lease: &Lease) -> Work {
        match (&lease.order.work, lease.terms) {
            (Work::Trial(trial), LeaseKind::BuildFor(class)) => Work::Build {
                trial: trial.clone(),
                target: self.cluster.class(class).target.clone(),
                sm_count: None,
                ship: true,
            },
            (work, _) => work.clone(),
        }
    }

    fn placement_of(&self, lease: &Lease) -> Placement {
        let pool = self.cluster.pool(lease.pool);
        let is_every_slot = pool.slots.len() == self.cluster.member(pool.agent).allowed as usize;
        let slots = match lease.terms {
            LeaseKind::PinnedTask(slot) => vec![slot],
            _ if is_every_slot => Vec::new(),
            _ => pool.slots.clone(),
        };
        let must_claim = self.duplicates.wants_claim(&lease.order.work);
        Placement { slots, isolation: lease.order.isolation, must_claim }
    }

    pub(super) fn release(&mut self, agent: AgentId, task: TaskId) -> Option<Lease> {
        if !self.cluster.member_mut(agent).leases.remove(&task) {
            return None;
        }
        let lease = self.leases.held.remove(&task)?;
        self.cluster.member_mut(agent).suspects -= u32::from(lease.order.suspect);
        let pool = self.cluster.pool_mut(lease.pool);
        pool.load -= lease.load();
        pool.prebuilt -= u32::from(lease.terms == LeaseKind::Prebuilt);
        self.stale.insert(agent);
        Some(lease)
    }

    pub(super) fn finished(&mut self, agent: AgentId, mut report: Report) {
        let Some(lease) = self.release(agent, report.task) else { return };
        self.note_cost(&lease, &report.timeline);
        match (lease.terms, report.binary.take()) {
            (LeaseKind::BuildFor(class), Some(binary)) => {
                let order = self.record_build(lease, report.timeline);
                self.relay.receive(class, order, binary);
            }
            (LeaseKind::BuildFor(_), None) if report.measurement.outcome == Outcome::Ok => {
                self.task_source.put_back(lease.order);
            }
            _ => self.close(lease, report),
        }
    }

    pub(super) fn note_cost(&mut self, lease: &Lease, timeline: &Timeline) {
        let cost = Cost::of(timeline);
        self.progress_timer.work_done = self.progress_timer.work_done + cost;
        if matches!(lease.terms, LeaseKind::Ordinary | LeaseKind::BuildFor(_)) {
            self.cluster.pool_mut(lease.pool).pace.observe(cost, self.recorder.now - lease.since);
        }
    }

    /// Records the compiling of a trial whose result will come from another node.
    pub(super) fn record_build(&mut self, lease: Lease, timeline: Timeline) -> PendingTask {
        if timeline.compile.is_none() {
            return lease.order;
        }
        let place = self.cluster.place(lease.pool, None);
        let built = Report::bare(TaskId(0), Measurement::new(Outcome::Ok), place.class.sharing);
        let entry = self.recorder.entry(&lease.order, Report { timeline, ..built }, &place);
        self.recorder.record(Entry { purpose: Purpose::Build, ..entry });
        PendingTask { build: Some(Box::new(timeline)), ..lease.order }
    }

    fn close(&mut self, lease: Lease, report: Report) {
        self.offer_cached_result(&lease, &report);
        self.settle(lease.order, lease.pool, lease.terms, report);
        self.release_followers(lease.grant);
    }

    /// Gives the campaign an order's result, and counts it for or against its device.
    pub(super) fn settle(
        &mut self,
        order: PendingTask,
        pool: PoolId,
        terms: LeaseKind,
        report: Report,
    ) {
        self.duplicates.observe(&report);
        let (outcome, borrowed) = (report.measurement.outcome, report.borrowed);
        let slot = match terms {
            LeaseKind::PinnedTask(slot) => Some(slot),
            _ => report.slot,
        };
        let mut place = self.cluster.place(pool, slot);
        if let LeaseKind::BuildFor(class) = terms {
            place.class = &self.cluster.class(class).class;
        }
        let is_final = self.task_source.finished(&order, report, &place, &mut self.recorder);
        if let Some(suspect_device) = order.control_run_for {
            self.health.take_control_run(suspect_device, outcome == Outcome::Ok);
        }
        let (Some(device), LeaseKind::Ordinary | LeaseKind::Prebuilt) = (place.device, terms)
        else {
            return;
        };
        if outcome != Outcome::CompileFailed {
            if !borrowed {
                self.health.observe(device, outcome);
            }
            if is_final && outcome != Outcome::Ok {
                self.health.charge(device, order, outcome);
            }
        }
    }

    pub(super) fn returned(&mut self, agent: AgentId, task: TaskId) {
        if let Some(lease) = self.release(agent, task) {
            self.put_back(lease);
        }
    }

    fn put_back(&mut self, lease: Lease) {
        self.task_source.put_back(lease.order);
        self.release_followers(lease.grant);
    }

    pub(super) fn take_back_all(&mut self, agent: AgentId) {
        for (_, lease) in self.release_all(agent) {
            self.put_back(lease);
        }
    }

    fn release_all(&mut self, agent: AgentId) -> Vec<(TaskId, Lease)> {
        self.cluster.member_mut(agent).allowed = 0;
        let tasks = self.cluster.member(agent).leases.clone().into_iter();
        tasks.filter_map(|task| Some((task, self.release(agent, task)?))).collect()
    }

    /// Takes back all that an agent held, but gives it to no other until `reclaim`.
    pub(super) fn set_apart(&mut self, agent: AgentId, link: LinkId, died: bool) {
        for (task, lease) in self.release_all(agent) {
            self.leases.lost.push(LostTask { agent, link, died, task, lease });
        }
    }

    pub(super) fn reclaim(&mut self, has_ended: impl Fn(&LostTask) -> bool) {
        let ended: Vec<_> = self.leases.lost.extract_if(.., |lost| has_ended(lost)).collect();
        for LostTask { agent, died, task, mut lease, .. } in ended {
            let lost_with = &mut lease.order.lost_with;
            // An agent that came back was only cut off.
            lost_with.retain(|&other| {
                other != agent && self.cluster.member(other).presence == AgentStatus::Lost
            });
            lost_with.extend(died.then_some(agent));
            lease.order.suspect = lost_with.len() + 1 >= DEADLY_TRIES;
            if lost_with.len() >= DEADLY_TRIES {
                self.set_aside(task, lease);
            } else {
                self.put_back(lease);
            }
        }
    }

    fn set_aside(&mut self, task: TaskId, lease: Lease) {
        let nodes: Vec<&str> = (lease.order.lost_with.iter())
            .map(|&agent| self.cluster.member(agent).hello.node.as_str())
            .collect();
        let message = format!(
            "set aside after {DEADLY_TRIES} tries: the agents on {} each died while they held it",
            nodes.join(", ")
        );
        self.recorder.warn(format!("a task was {message}"));
        let sharing = self.cluster.place(lease.pool, None).class.sharing;
        let report = Report::bare(task, Measurement::failure(Outcome::Crashed, message), sharing);
        self.close(lease, report);
    }
}

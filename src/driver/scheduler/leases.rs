//! Tasks in agents' hands, and the ways that they come back.

use std::collections::BTreeMap;

use super::Scheduler;
use super::twins::Grant;
use crate::driver::campaign::{DEADLY_TRIES, Order};
use crate::driver::cost::Cost;
use crate::driver::fleet::{AgentId, ClassId, PoolId, Presence};
use crate::journal::{Entry, Purpose};
use crate::protocol::LinkId;
use crate::task::{Measurement, Outcome, Placement, Report, Task, TaskId, Timeline, Work};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Terms {
    Ordinary,
    /// For this one slot.
    Errand(u32),
    /// Only to be built, for slots of this class elsewhere.
    BuildFor(ClassId),
    /// Its binary was sent with it.
    Prebuilt,
}

#[derive(Debug)]
pub struct Lease {
    pub order: Order,
    pub pool: PoolId,
    pub terms: Terms,
    pub grant: Option<Grant>,
    since: f64,
}

impl Lease {
    pub fn load(&self) -> u32 {
        if self.terms == Terms::Prebuilt { 0 } else { self.order.weight }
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
    pub(super) fn lease(&mut self, pool: PoolId, order: Order, terms: Terms) -> Task {
        let id = TaskId(self.leases.granted);
        self.leases.granted += 1;
        let lease = Lease { order, pool, terms, grant: None, since: self.ledger.now };
        let task = Task { id, work: self.work_of(&lease), placement: self.placement_of(&lease) };
        let pool = self.fleet.pool_mut(pool);
        pool.load += lease.load();
        pool.prebuilt += u32::from(terms == Terms::Prebuilt);
        let agent = pool.agent;
        self.stale.insert(agent);
        let member = self.fleet.member_mut(agent);
        member.leases.insert(id);
        member.suspects += u32::from(lease.order.suspect);
        self.leases.held.insert(id, lease);
        task
    }

    fn work_of(&self, lease: &Lease) -> Work {
        match (&lease.order.work, lease.terms) {
            (Work::Trial(trial), Terms::BuildFor(class)) => Work::Build {
                trial: trial.clone(),
                target: self.fleet.class(class).target.clone(),
                sm_count: None,
                ship: true,
            },
            (work, _) => work.clone(),
        }
    }

    fn placement_of(&self, lease: &Lease) -> Placement {
        let pool = self.fleet.pool(lease.pool);
        let is_every_slot = pool.slots.len() == self.fleet.member(pool.agent).allowed as usize;
        let slots = match lease.terms {
            Terms::Errand(slot) => vec![slot],
            _ if is_every_slot => Vec::new(),
            _ => pool.slots.clone(),
        };
        let must_claim = self.twins.wants_claim(&lease.order.work);
        Placement { slots, solitude: lease.order.solitude, must_claim }
    }

    pub(super) fn release(&mut self, agent: AgentId, task: TaskId) -> Option<Lease> {
        if !self.fleet.member_mut(agent).leases.remove(&task) {
            return None;
        }
        let lease = self.leases.held.remove(&task)?;
        self.fleet.member_mut(agent).suspects -= u32::from(lease.order.suspect);
        let pool = self.fleet.pool_mut(lease.pool);
        pool.load -= lease.load();
        pool.prebuilt -= u32::from(lease.terms == Terms::Prebuilt);
        self.stale.insert(agent);
        Some(lease)
    }

    pub(super) fn finished(&mut self, agent: AgentId, mut report: Report) {
        let Some(lease) = self.release(agent, report.task) else { return };
        self.note_cost(&lease, &report.timeline);
        match (lease.terms, report.binary.take()) {
            (Terms::BuildFor(class), Some(binary)) => {
                let order = self.record_build(lease, report.timeline);
                self.relay.receive(class, order, binary);
            }
            (Terms::BuildFor(_), None) if report.measurement.outcome == Outcome::Ok => {
                self.campaign.put_back(lease.order);
            }
            _ => self.close(lease, report),
        }
    }

    pub(super) fn note_cost(&mut self, lease: &Lease, timeline: &Timeline) {
        let cost = Cost::of(timeline);
        self.pulse.work_done = self.pulse.work_done + cost;
        if matches!(lease.terms, Terms::Ordinary | Terms::BuildFor(_)) {
            self.fleet.pool_mut(lease.pool).pace.observe(cost, self.ledger.now - lease.since);
        }
    }

    /// Records the compiling of a trial whose result will come from another node.
    pub(super) fn record_build(&mut self, lease: Lease, timeline: Timeline) -> Order {
        if timeline.compile.is_none() {
            return lease.order;
        }
        let place = self.fleet.place(lease.pool, None);
        let built = Report::bare(TaskId(0), Measurement::new(Outcome::Ok), place.class.sharing);
        let entry = self.ledger.entry(&lease.order, Report { timeline, ..built }, &place);
        self.ledger.record(Entry { purpose: Purpose::Build, ..entry });
        Order { build: Some(Box::new(timeline)), ..lease.order }
    }

    fn close(&mut self, lease: Lease, report: Report) {
        self.offer_loan(&lease, &report);
        self.settle(lease.order, lease.pool, lease.terms, report);
        self.release_followers(lease.grant);
    }

    /// Gives the campaign an order's result, and counts it for or against its device.
    pub(super) fn settle(&mut self, order: Order, pool: PoolId, terms: Terms, report: Report) {
        self.twins.observe(&report);
        let (outcome, borrowed) = (report.measurement.outcome, report.borrowed);
        let slot = match terms {
            Terms::Errand(slot) => Some(slot),
            _ => report.slot,
        };
        let mut place = self.fleet.place(pool, slot);
        if let Terms::BuildFor(class) = terms {
            place.class = &self.fleet.class(class).class;
        }
        let is_final = self.campaign.finished(&order, report, &place, &mut self.ledger);
        if let Some(accused) = order.witness_for {
            self.health.testify(accused, outcome == Outcome::Ok);
        }
        let (Some(device), Terms::Ordinary | Terms::Prebuilt) = (place.device, terms) else {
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
        self.campaign.put_back(lease.order);
        self.release_followers(lease.grant);
    }

    pub(super) fn take_back_all(&mut self, agent: AgentId) {
        for (_, lease) in self.release_all(agent) {
            self.put_back(lease);
        }
    }

    fn release_all(&mut self, agent: AgentId) -> Vec<(TaskId, Lease)> {
        self.fleet.member_mut(agent).allowed = 0;
        let tasks = self.fleet.member(agent).leases.clone().into_iter();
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
                other != agent && self.fleet.member(other).presence == Presence::Lost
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
            .map(|&agent| self.fleet.member(agent).hello.node.as_str())
            .collect();
        let message = format!(
            "set aside after {DEADLY_TRIES} tries: the agents on {} each died while they held it",
            nodes.join(", ")
        );
        self.ledger.warn(format!("a task was {message}"));
        let sharing = self.fleet.place(lease.pool, None).class.sharing;
        let report = Report::bare(task, Measurement::failure(Outcome::Crashed, message), sharing);
        self.close(lease, report);
    }
}

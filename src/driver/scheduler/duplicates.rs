//! Has trials with identical binaries and launches measured once, whichever nodes they are on.
//!
//! Only its agent learns a trial's fingerprint, by building it. The agent then claims the trial,
//! and is told to measure it or to forget it. A forgotten trial waits here and holds no slot; it
//! borrows its leader's measurement, or is dealt again if the leader leaves none.

use super::Scheduler;
use super::leases::{Lease, LeaseKind};
use crate::driver::cluster::{AgentId, ClassId, DeviceId, PoolId, PoolKind};
use crate::driver::cost::Cost;
use crate::driver::task_source::PendingTask;
use crate::protocol::ToAgent;
use crate::spec::Digest;
use crate::task::{BuiltTrial, Effort, Measurement, Memo, Outcome, Report, TaskId, Work};

const REMEMBERED: usize = 65_536;
/// A trial that takes a slot for less than this costs about as much as asking. In seconds.
const NOT_WORTH_ASKING: f64 = 0.001;
/// Even such trials are claimed, until so many in a row have had no twin.
const PATIENCE: u32 = 256;
/// The mean follows about this many of the latest measurements.
const MEMORY: f64 = 64.0;

type Identity = (ClassId, Digest);

/// A lease's leave to measure.
#[derive(Debug, Clone, Copy)]
pub struct Grant {
    identity: Identity,
    /// Its twins wait for it.
    pub leads: bool,
}

struct CachedResult {
    measurement: Measurement,
    pool: PoolId,
    slot: u32,
}

pub struct Duplicates {
    /// With no loan where the leader had none to give. Its twins then do not wait for one another,
    /// or a hundred that hang would take a hundred timeouts.
    memo: Memo<Identity, Option<CachedResult>, PendingTask>,
    has_several_agents: bool,
    mean_run: f64,
    since_duplicate: u32,
}

impl Duplicates {
    pub fn new(has_several_agents: bool) -> Self {
        Self { memo: Memo::new(REMEMBERED), has_several_agents, mean_run: 0.0, since_duplicate: 0 }
    }

    pub fn wants_claim(&self, work: &Work) -> bool {
        self.has_several_agents
            && (self.mean_run >= NOT_WORTH_ASKING || self.since_duplicate < PATIENCE)
            && matches!(work, Work::Trial(trial) if matches!(trial.effort, Effort::Screen { .. }))
    }

    pub fn observe(&mut self, report: &Report) {
        if report.borrowed {
            self.since_duplicate = 0;
        } else if report.timeline.run.is_some() {
            self.since_duplicate = self.since_duplicate.saturating_add(1);
            self.mean_run += (Cost::of(&report.timeline).run - self.mean_run) / MEMORY;
        }
    }

    #[cfg(test)]
    pub fn leaders(&self) -> usize {
        self.memo.leaders()
    }
}

impl Scheduler {
    pub(super) fn rule_on_claims(&mut self, agent: AgentId, claims: Vec<BuiltTrial>) {
        let (mut measure, mut forget) = (Vec::new(), Vec::new());
        for claim in claims {
            if self.grant(agent, &claim) { &mut measure } else { &mut forget }.push(claim.task);
        }
        self.send(agent, ToAgent::Decisions { measure, forget });
    }

    /// Returns whether the agent is to measure the trial. If not, its lease ends.
    fn grant(&mut self, agent: AgentId, claim: &BuiltTrial) -> bool {
        let Some(pool) = self.leases.get_mut(claim.task).map(|lease| self.cluster.pool(lease.pool))
        else {
            return false;
        };
        let PoolKind::Slots(class) = pool.lane else { return true };
        let identity = (class, claim.fingerprint);
        let has_cached_result = self.cached_result(&identity).is_some();
        let is_barren = matches!(self.duplicates.memo.cached_result(&identity), Some(None));
        if is_barren || !(has_cached_result || self.duplicates.memo.has_leader(&identity)) {
            // Twins would wait in vain for a device that may not lend.
            let doubted = &self.cluster.member(agent).doubted;
            let may_reuse = pool.slots.iter().any(|slot| !doubted.contains(slot));
            let leads = !is_barren && may_reuse && self.duplicates.memo.lead(identity);
            if let Some(lease) = self.leases.get_mut(claim.task) {
                lease.grant = Some(Grant { identity, leads });
            }
            return true;
        }
        if let Some(lease) = self.release(agent, claim.task) {
            self.note_cost(&lease, &claim.timeline);
            let order = self.record_build(lease, claim.timeline);
            match has_cached_result {
                true => self.reuse(&identity, order),
                false => self.duplicates.memo.follow(identity, order),
            }
        }
        false
    }

    /// None is taken from a device that is doubted, accused or out of use.
    fn cached_result(&self, identity: &Identity) -> Option<&CachedResult> {
        let cached_result = self.duplicates.memo.cached_result(identity)?.as_ref()?;
        let source_slot = self.cluster.member(self.cluster.pool(cached_result.pool).agent);
        let unsound = [&source_slot.doubted, &source_slot.paused, &source_slot.retired];
        unsound.iter().all(|slots| !slots.contains(&cached_result.slot)).then_some(cached_result)
    }

    /// The result stands in its lender's name, so that later doubts of that device cover it too.
    fn reuse(&mut self, identity: &Identity, order: PendingTask) {
        let Some(cached_result) = self.cached_result(identity) else {
            return self.task_source.put_back(order);
        };
        let sharing = self.cluster.class(identity.0).class.sharing;
        let report = Report {
            slot: Some(cached_result.slot),
            fingerprint: Some(identity.1),
            borrowed: true,
            ..Report::bare(TaskId(0), cached_result.measurement.clone(), sharing)
        };
        self.settle(order, cached_result.pool, LeaseKind::Ordinary, report);
    }

    /// A failure may be its device's, and a time taken under other sharing is not its class's.
    pub(super) fn offer_cached_result(&mut self, lease: &Lease, report: &Report) {
        let Some(Grant { identity, leads }) = lease.grant else { return };
        let is_reusable = report.measurement.outcome == Outcome::Ok
            && report.sharing == self.cluster.class(identity.0).class.sharing;
        let cached_result = report.slot.filter(|_| is_reusable).map(|slot| CachedResult {
            measurement: report.measurement.clone(),
            pool: lease.pool,
            slot,
        });
        if (leads || cached_result.is_some()) && self.cached_result(&identity).is_none() {
            self.duplicates.memo.remember(identity, cached_result);
        }
    }

    /// Ends a lease's lead, whatever came of it.
    pub(super) fn release_followers(&mut self, grant: Option<Grant>) {
        let Some(Grant { identity, leads: true }) = grant else { return };
        for order in self.duplicates.memo.take_followers(&identity) {
            self.reuse(&identity, order);
        }
    }

    pub(super) fn doubt(&mut self, device: DeviceId, is_doubted: bool) {
        let slots = self.cluster.slots_of(device);
        let doubted = &mut self.cluster.member_mut(device.agent).doubted;
        match is_doubted {
            true => doubted.extend(slots),
            false => doubted.retain(|slot| !slots.contains(slot)),
        }
        let all = doubted.iter().copied().collect();
        self.send(device.agent, ToAgent::Doubt(all));
    }
}

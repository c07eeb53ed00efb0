//! Hands tasks to the pools that have room, the emptiest first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::Scheduler;
use super::leases::Terms;
use crate::driver::campaign::{Offer, Opening, Order};
use crate::driver::fleet::{AgentId, Fleet, Lane, Pool, PoolId};
use crate::protocol::ToAgent;
use crate::task::{Task, TaskId};

/// Each agent's new tasks, which travel in one message.
pub type Parcels = BTreeMap<AgentId, Vec<Task>>;

/// Orders pools: slots before spare cores and compilers, then the emptiest, then the least used.
fn turn(id: PoolId, fleet: &Fleet) -> Reverse<(bool, u64, u64, PoolId)> {
    let pool = fleet.pool(id);
    let per_place = |tasks: u64| tasks * 1_000_000 / u64::from(pool.places.max(1));
    let is_spare = !matches!(pool.lane, Lane::Slots(_));
    Reverse((is_spare, per_place(pool.load.into()), per_place(fleet.member(pool.agent).dealt), id))
}

impl Scheduler {
    pub(super) fn deal(&mut self) {
        let mut parcels = Parcels::new();
        self.deliver_binaries();
        self.deal_openings(&mut parcels);
        self.employ_helpers(&mut parcels);
        self.deal_errands(&mut parcels);
        for (agent, tasks) in parcels {
            self.send(agent, ToAgent::Assign(tasks));
        }
        if self.policy.balance {
            self.rebalance();
        }
    }

    fn deal_openings(&mut self, parcels: &mut Parcels) {
        let share = self.share_while_gathering();
        let fleet = &self.fleet;
        self.hungry.retain(|&id| {
            let pool = fleet.pool(id);
            pool.load < pool.width() + pool.prefetch()
        });
        // Waiting until half the queue is gone lets tiny tasks travel in batches.
        let is_low = |pool: &Pool| pool.load < pool.width() + pool.prefetch().div_ceil(2);
        let pools = self.hungry.iter().map(|&id| (id, fleet.pool(id)));
        let mut turns: BinaryHeap<_> =
            pools.filter(|(_, pool)| is_low(pool)).map(|(id, _)| turn(id, fleet)).collect();
        let mut dry: Vec<Lane> = Vec::new();
        while let Some(Reverse((.., id))) = turns.pop() {
            let pool = self.fleet.pool(id);
            let (agent, lane) = (pool.agent, pool.lane);
            let room = (pool.width() + pool.prefetch()).saturating_sub(pool.load);
            if room == 0 || dry.contains(&lane) || self.fleet.member(agent).dealt >= share {
                continue;
            }
            match self.offer(id, room) {
                Offer::Order(order) => {
                    self.hand_out(id, order, Terms::Ordinary, parcels);
                    let pool = self.fleet.pool(id);
                    if pool.load > pool.places.max(pool.compilers) {
                        self.queuing.insert(id);
                    }
                    turns.push(turn(id, &self.fleet));
                }
                Offer::NotHere => {}
                Offer::Nothing => dry.push(lane),
            }
        }
    }

    pub(super) fn hand_out(
        &mut self,
        id: PoolId,
        order: Order,
        terms: Terms,
        parcels: &mut Parcels,
    ) {
        let agent = self.fleet.pool(id).agent;
        parcels.entry(agent).or_default().push(self.lease(id, order, terms));
        self.fleet.member_mut(agent).dealt += 1;
    }

    fn offer(&mut self, id: PoolId, room: u32) -> Offer {
        let pool = self.fleet.pool(id);
        let opening = Opening {
            lane: pool.lane,
            target: match pool.lane {
                Lane::Slots(class) => Some(&self.fleet.class(class).target),
                Lane::Cores | Lane::Compilers => None,
            },
            gpus: pool.gpus,
            slots_per_gpu: pool.places / pool.gpus.max(1),
            room,
            takes_suspects: self.fleet.member(pool.agent).suspects == 0,
        };
        self.campaign.next(&opening, &self.fleet)
    }

    /// How many tasks one agent may take before the others have come.
    pub(super) fn share_while_gathering(&self) -> u64 {
        if !self.gathering {
            return u64::MAX;
        }
        let left = self.campaign.outlook().total.map(|total| {
            total
                .saturating_sub(self.ledger.tally.reused)
                .div_ceil(self.policy.agents.max(1) as u64)
        });
        left.unwrap_or(u64::MAX)
    }

    fn deal_errands(&mut self, parcels: &mut Parcels) {
        for errand in self.campaign.errands(&self.fleet, &mut self.ledger) {
            let device = errand.device;
            match self.fleet.pool_with(device) {
                Some(pool) => {
                    let usable = &self.fleet.pool(pool).slots;
                    let slot = self.fleet.slots_of(device).into_iter().find(|s| usable.contains(s));
                    let task =
                        self.lease(pool, errand.order, Terms::Errand(slot.unwrap_or(device.slot)));
                    parcels.entry(device.agent).or_default().push(task);
                }
                None => self.campaign.put_back(errand.order),
            }
        }
        self.campaign.take_doubts().into_iter().for_each(|device| self.doubt(device));
    }

    /// Asks for tasks that wait in one pool's queue while a like pool has nothing to do.
    fn rebalance(&mut self) {
        let fleet = &self.fleet;
        let at_once = |pool: &Pool| pool.places.max(pool.compilers);
        self.queuing.retain(|&id| fleet.pool(id).load > at_once(fleet.pool(id)));
        if self.queuing.is_empty() || self.gathering {
            return;
        }
        let mut idle = BTreeMap::<Lane, u32>::new();
        for pool in self.hungry.iter().map(|&id| fleet.pool(id)).filter(|pool| pool.places > 0) {
            *idle.entry(pool.lane).or_default() += at_once(pool).saturating_sub(pool.load);
        }
        for id in self.queuing.clone() {
            let pool = self.fleet.pool(id);
            let Some(idle) = idle.get_mut(&pool.lane).filter(|idle| **idle > 0) else { continue };
            let queued = pool.load - at_once(pool);
            *idle = idle.saturating_sub(queued);
            self.fleet.pool_mut(id).pace.hold_back();
            self.recall(id, queued as usize);
            self.queuing.remove(&id);
        }
    }

    /// Asks a pool for the last tasks that it was given. No task is asked for twice, so that none
    /// can bounce between pools.
    fn recall(&mut self, pool: PoolId, most: usize) {
        let agent = self.fleet.pool(pool).agent;
        let mut tasks: Vec<TaskId> = Vec::new();
        for &task in self.fleet.member(agent).leases.iter().rev().take(most) {
            if let Some(lease) = self.leases.get_mut(task)
                && (lease.pool, lease.terms) == (pool, Terms::Ordinary)
                && !std::mem::replace(&mut lease.order.recalled, true)
            {
                tasks.push(task);
            }
        }
        if !tasks.is_empty() {
            self.send(agent, ToAgent::Recall(tasks));
        }
    }

    /// Asks for every task that has not begun, but for errands.
    pub(super) fn recall_everything(&mut self) {
        let mut tasks = BTreeMap::<AgentId, Vec<TaskId>>::new();
        for (&task, lease) in self.leases.iter() {
            if !matches!(lease.terms, Terms::Errand(_)) {
                tasks.entry(self.fleet.pool(lease.pool).agent).or_default().push(task);
            }
        }
        for (agent, tasks) in tasks {
            self.send(agent, ToAgent::Recall(tasks));
        }
    }
}

//! Hands tasks to the pools that have room, the emptiest first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::leases::Terms;
use super::{Prebuilt, Scheduler};
use crate::driver::campaign::{Offer, Opening};
use crate::driver::fleet::{AgentId, ClassId, Fleet, Lane, Pool, PoolId};
use crate::protocol::ToAgent;
use crate::task::{Task, TaskId, Work};

/// Binaries from other nodes that may wait for each slot.
const PREBUILT_PER_SLOT: u32 = 4;

/// Orders pools: slots before spare cores and compilers, then the emptiest, then the least used.
fn turn(id: PoolId, fleet: &Fleet) -> Reverse<(bool, u64, u64, PoolId)> {
    let pool = fleet.pool(id);
    let per_place = |tasks: u64| tasks * 1_000_000 / u64::from(pool.places.max(1));
    let is_spare = !matches!(pool.lane, Lane::Slots(_));
    Reverse((is_spare, per_place(pool.load.into()), per_place(fleet.member(pool.agent).dealt), id))
}

impl Scheduler {
    pub(super) fn deal(&mut self) {
        let mut parcels = BTreeMap::<AgentId, Vec<Task>>::new();
        self.deal_prebuilt();
        self.deal_openings(&mut parcels);
        self.deal_errands(&mut parcels);
        for (agent, tasks) in parcels {
            self.send(agent, ToAgent::Assign(tasks));
        }
        if self.policy.balance {
            self.rebalance();
        }
    }

    fn deal_openings(&mut self, parcels: &mut BTreeMap<AgentId, Vec<Task>>) {
        let share = self.share_while_gathering();
        let builds_travel = self.campaign.builds_travel();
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
            let (offer, terms) = match lane {
                Lane::Compilers if builds_travel => self.offer_to_helper(id),
                _ => (self.offer(id, lane, room), Terms::Ordinary),
            };
            match offer {
                Offer::Order(order) => {
                    let task = self.lease(id, order, terms);
                    parcels.entry(agent).or_default().push(task);
                    self.fleet.member_mut(agent).dealt += 1;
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

    fn offer(&mut self, id: PoolId, lane: Lane, room: u32) -> Offer {
        let pool = self.fleet.pool(id);
        let opening = Opening {
            lane,
            target: match lane {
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
    fn share_while_gathering(&self) -> u64 {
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

    /// Finds something for idle compilers to build for slots elsewhere that are kept waiting.
    fn offer_to_helper(&mut self, id: PoolId) -> (Offer, Terms) {
        let helper = self.fleet.pool(id);
        let own_pools =
            self.fleet.member(helper.agent).pools.iter().map(|&own| self.fleet.pool(own));
        let taken: u32 =
            own_pools.map(|own| own.width().saturating_sub(own.places)).sum::<u32>() + helper.load;
        if taken >= helper.places {
            return (Offer::NotHere, Terms::Ordinary);
        }
        let starved: Vec<ClassId> =
            self.fleet.classes().map(|(class, _)| class).filter(|&c| self.is_starved(c)).collect();
        for class in starved {
            if let Offer::Order(order) = self.offer(id, Lane::Slots(class), 1) {
                let is_trial = matches!(order.work, Work::Trial(_));
                let terms = if is_trial { Terms::BuildFor(class) } else { Terms::Ordinary };
                return (Offer::Order(order), terms);
            }
        }
        (Offer::Nothing, Terms::Ordinary)
    }

    fn is_starved(&self, class: ClassId) -> bool {
        let waiting = self.prebuilt.iter().any(|built| built.class == class);
        !waiting && self.hungriest_for_binaries(class).is_some()
    }

    fn hungriest_for_binaries(&self, class: ClassId) -> Option<PoolId> {
        let pools = self.fleet.class(class).pools.iter().map(|&id| (id, self.fleet.pool(id)));
        let starved = pools.filter(|(_, pool)| {
            pool.prebuilt < pool.places * PREBUILT_PER_SLOT
                && pool.pace.waits_for_compilers(pool.places, pool.compilers)
        });
        starved.min_by_key(|(_, pool)| pool.prebuilt * 1000 / pool.places).map(|(id, _)| id)
    }

    fn deal_prebuilt(&mut self) {
        for built in std::mem::take(&mut self.prebuilt) {
            let pools = &self.fleet.class(built.class).pools;
            let idle = || pools.iter().copied().find(|&id| self.fleet.pool(id).prebuilt == 0);
            let Some(id) = self.hungriest_for_binaries(built.class).or_else(idle) else {
                match pools.is_empty() {
                    true => self.campaign.put_back(built.order),
                    false => self.prebuilt.push_back(built),
                }
                continue;
            };
            let agent = self.fleet.pool(id).agent;
            if built.order.suspect && self.fleet.member(agent).suspects > 0 {
                self.prebuilt.push_back(built);
                continue;
            }
            let Prebuilt { order, binary, .. } = built;
            let task = self.lease(id, order, Terms::Prebuilt);
            self.send(agent, ToAgent::AssignBuilt { task, binary });
        }
    }

    fn deal_errands(&mut self, parcels: &mut BTreeMap<AgentId, Vec<Task>>) {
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

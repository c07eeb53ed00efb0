//! Has idle compilers build binaries for slots elsewhere that are kept waiting.

use std::collections::{BTreeMap, VecDeque};

use super::Scheduler;
use super::dealing::Parcels;
use super::index::Index;
use super::leases::Terms;
use crate::driver::campaign::{Offer, Opening, Order};
use crate::driver::fleet::{AgentId, ClassId, Lane, Pool};
use crate::protocol::ToAgent;

/// Binaries from other nodes that may wait for each slot.
const PREBUILT_PER_SLOT: u32 = 4;

/// Why a pool of slots would take a binary. The best reason is the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Appetite {
    /// Its own compilers cannot feed it. It holds so many thousandths of a binary for each slot.
    Starved(u32),
    /// It needs no help, but a binary that has been built must run somewhere.
    Fed,
}

impl Appetite {
    fn of(pool: &Pool) -> Option<Self> {
        if pool.prebuilt < pool.places * PREBUILT_PER_SLOT
            && pool.pace.waits_for_compilers(pool.places, pool.compilers)
        {
            return Some(Self::Starved(pool.prebuilt * 1000 / pool.places));
        }
        (pool.places > 0 && pool.prebuilt == 0).then_some(Self::Fed)
    }
}

#[derive(Debug, Default)]
struct Demand {
    takers: Index<Appetite>,
    /// Trials with their binaries, for which no pool has room yet.
    built: VecDeque<(Order, Vec<u8>)>,
}

#[derive(Debug, Default)]
pub struct Relay {
    /// The pools with an idle compiler, by their load in thousandths.
    helpers: Index<u32>,
    classes: BTreeMap<ClassId, Demand>,
}

impl Relay {
    pub fn receive(&mut self, class: ClassId, order: Order, binary: Vec<u8>) {
        self.classes.entry(class).or_default().built.push_back((order, binary));
    }

    pub fn holds_binaries(&self) -> bool {
        self.classes.values().any(|demand| !demand.built.is_empty())
    }
}

impl Scheduler {
    /// Sends each binary that has been built to the pool that needs it most.
    pub(super) fn deliver_binaries(&mut self) {
        if !self.relay.holds_binaries() {
            return;
        }
        for class in self.relay.classes.keys().copied().collect::<Vec<_>>() {
            let is_gone = self.fleet.class(class).pools.is_empty();
            loop {
                self.reindex();
                let demand = self.relay.classes.entry(class).or_default();
                let taker = demand.takers.first();
                if taker.is_none() && !is_gone {
                    break;
                }
                let Some((order, binary)) = demand.built.pop_front() else { break };
                match taker {
                    Some((_, pool)) => {
                        let task = self.lease(pool, order, Terms::Prebuilt);
                        let agent = self.fleet.pool(pool).agent;
                        self.send(agent, ToAgent::AssignBuilt { task, binary });
                    }
                    None => self.campaign.put_back(order),
                }
            }
        }
    }

    /// Gives idle compilers the trials of the classes that are starved.
    pub(super) fn employ_helpers(&mut self, parcels: &mut Parcels) {
        self.reindex();
        let is_starved = |demand: &Demand| {
            demand.built.is_empty()
                && matches!(demand.takers.first(), Some((Appetite::Starved(_), _)))
        };
        let starved = self.relay.classes.iter().filter(|(_, demand)| is_starved(demand));
        for class in starved.map(|(&class, _)| class).collect::<Vec<_>>() {
            while let Some((_, helper)) = self.relay.helpers.first() {
                // A suspect keeps to one agent, so that it is known which it killed.
                let opening = Opening {
                    lane: Lane::Slots(class),
                    target: None,
                    gpus: 0,
                    slots_per_gpu: 0,
                    room: 1,
                    takes_suspects: false,
                };
                let Offer::Order(order) = self.campaign.next(&opening, &self.fleet) else { break };
                self.hand_out(helper, order, Terms::BuildFor(class), parcels);
                self.reindex();
            }
        }
    }

    pub(super) fn index_relay(&mut self, agent: AgentId) {
        let member = self.fleet.member(agent);
        let pools = || member.pools.iter().map(|&id| (id, self.fleet.pool(id)));
        let slots = pools().filter(|(_, pool)| matches!(pool.lane, Lane::Slots(_)));
        let own_use: u32 = slots.map(|(_, pool)| pool.width() - pool.places).sum();
        for (id, pool) in pools() {
            match pool.lane {
                Lane::Slots(class) => {
                    let demand = self.relay.classes.entry(class).or_default();
                    demand.takers.set(id, Appetite::of(pool));
                }
                Lane::Compilers => {
                    let is_idle = own_use + pool.load < pool.places && self.is_within_share(agent);
                    self.relay.helpers.set(id, is_idle.then(|| pool.load * 1000 / pool.places));
                }
                Lane::Cores => {}
            }
        }
    }
}

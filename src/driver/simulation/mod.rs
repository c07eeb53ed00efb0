//! Runs the real scheduler against pretend agents, on a virtual clock.

mod node;
mod replay;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use super::cost::Cost;
use super::scheduler::{Action, Event, Scheduler};
use crate::journal::{End, Record};
use crate::protocol::{Hello, LinkEvent, LinkId, ToAgent, ToDriver};
use crate::spec::Digest;
use crate::task::{BuiltTrial, Capacity, Measurement, Report, SlotInfo, Task, Timeline};
use node::Node;
pub use replay::Replay;

/// Seconds for a message to cross the pretend network.
const LATENCY: f64 = 1e-4;

/// What a task comes to, and how long it takes.
pub struct Effect {
    pub measurement: Measurement,
    pub compile: f64,
    pub run: f64,
    /// Its agent dies instead.
    pub is_fatal: bool,
    pub fingerprint: Option<Digest>,
}

impl Effect {
    pub fn new(measurement: Measurement, compile: f64, run: f64) -> Self {
        Self { measurement, compile, run, is_fatal: false, fingerprint: None }
    }
}

/// Stands in for compilers and devices.
pub trait World {
    fn perform(&mut self, task: &Task, agent: usize, slot: Option<&SlotInfo>) -> Effect;
}

enum Happening {
    AtDriver(Event),
    AtAgent(LinkId, ToAgent),
    Connect(usize),
    /// A trial that must be claimed has compiled. Its report is kept until the ruling.
    Built(LinkId, Digest, Box<Report>),
    /// A task's time is up, if its agent still has this link.
    Done(LinkId, Box<Report>),
    /// The agent loses its link, and the driver finds out after so many seconds.
    Cut(usize, f64),
}

pub struct Simulation<W> {
    pub scheduler: Scheduler,
    pub world: W,
    now: f64,
    /// By time, and then in the order that they were planned.
    agenda: BTreeMap<(u64, u64), Happening>,
    planned: u64,
    nodes: Vec<Node>,
    /// The agent of each link that there has been.
    links: Vec<usize>,
    /// Slot-seconds spent on tasks.
    pub busy: f64,
}

impl<W: World> Simulation<W> {
    pub fn new(scheduler: Scheduler, world: W) -> Self {
        Self {
            scheduler,
            world,
            now: 0.0,
            agenda: BTreeMap::new(),
            planned: 0,
            nodes: Vec::new(),
            links: Vec::new(),
            busy: 0.0,
        }
    }

    /// Adds an agent, whose rank is its position, and which connects at this time.
    pub fn add_agent(&mut self, capacity: Capacity, at: f64) {
        self.plan(at, Happening::Connect(self.nodes.len()));
        self.nodes.push(Node::new(capacity));
    }

    fn plan(&mut self, at: f64, happening: Happening) {
        // The bits of times that are not negative are ordered as the times are.
        self.agenda.insert((at.max(self.now).to_bits(), self.planned), happening);
        self.planned += 1;
    }

    /// Runs to the end. An error from `watch` stops it there.
    pub fn run<E>(&mut self, mut watch: impl FnMut(&Record) -> Result<(), E>) -> Result<End, E> {
        loop {
            self.step();
            self.scheduler.take_records().iter().try_for_each(&mut watch)?;
            if let Some(end) = self.scheduler.end() {
                return Ok(end.clone());
            }
        }
    }

    /// Lets everything happen that is due next.
    fn step(&mut self) {
        let next = self.agenda.first_key_value().map(|((at, _), _)| f64::from_bits(*at));
        // A long task need not be waited for in quarter seconds.
        let tick = self.scheduler.next_deadline().max(self.now * 1.01);
        self.now = next.map_or(tick, |next| next.min(tick));
        let mut concerns_driver = next.is_none_or(|next| tick <= next);
        while let Some(entry) =
            self.agenda.first_entry().filter(|e| e.key().0 <= self.now.to_bits())
        {
            let happening = entry.remove();
            concerns_driver |= matches!(happening, Happening::AtDriver(_));
            self.happen(happening);
        }
        if concerns_driver {
            self.scheduler.advance(self.now);
        }
        for action in self.scheduler.take_actions() {
            if let Action::Send(link, message) = action {
                self.plan(self.now + LATENCY, Happening::AtAgent(link, message));
            }
        }
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::AtDriver(event) => self.scheduler.handle(event, self.now),
            Happening::Connect(agent) => self.connect(agent),
            Happening::Cut(agent, unnoticed) => {
                if let Some(link) = self.nodes[agent].disconnect() {
                    let closed = LinkEvent::Closed(link, "silence".into());
                    self.plan(self.now + unnoticed, Happening::AtDriver(Event::Link(closed)));
                }
            }
            Happening::Built(link, fingerprint, report) => {
                let Some(agent) = self.holder(link) else { return };
                let timeline = Timeline { compile: report.timeline.compile, ..Timeline::default() };
                let claim = BuiltTrial { task: report.task, fingerprint, timeline };
                self.nodes[agent].claimed.insert(report.task, report);
                self.tell_driver(LinkEvent::Message(link, ToDriver::BuiltTrials(vec![claim])));
            }
            Happening::AtAgent(link, message) => {
                let Some(agent) = self.holder(link) else { return };
                if let ToAgent::Decisions { measure, .. } = &message {
                    for task in measure {
                        let Some(report) = self.nodes[agent].claimed.remove(task) else { continue };
                        let done = self.now + Cost::of(&report.timeline).run;
                        self.plan(done, Happening::Done(link, report));
                    }
                }
                let returned = self.nodes[agent].hear(message);
                if !returned.is_empty() {
                    self.tell_driver(LinkEvent::Message(link, ToDriver::Returned(returned)));
                }
                self.start_tasks(agent, link);
            }
            Happening::Done(link, report) => {
                let Some(agent) = self.holder(link) else { return };
                self.nodes[agent].free(report.task);
                self.tell_driver(LinkEvent::Message(link, ToDriver::Finished(vec![*report])));
                self.start_tasks(agent, link);
            }
        }
    }

    fn holder(&self, link: LinkId) -> Option<usize> {
        let agent = *self.links.get(link.0 as usize)?;
        (self.nodes[agent].link == Some(link)).then_some(agent)
    }

    fn tell_driver(&mut self, event: LinkEvent) {
        self.plan(self.now + LATENCY, Happening::AtDriver(Event::Link(event)));
    }

    fn connect(&mut self, agent: usize) {
        let link = LinkId(self.links.len() as u64);
        self.links.push(agent);
        let node = &mut self.nodes[agent];
        node.disconnect();
        node.link = Some(link);
        let capacity = node.capacity.clone();
        let hello = Hello {
            node: format!("sim{agent}"),
            ranks: vec![agent as u32],
            instance: agent as u64,
        };
        self.tell_driver(LinkEvent::Opened(link, hello));
        self.tell_driver(LinkEvent::Message(link, ToDriver::Ready(capacity)));
    }

    fn start_tasks(&mut self, agent: usize, link: LinkId) {
        while let Some(start) = self.nodes[agent].start_next() {
            let slot =
                start.slot.and_then(|slot| self.nodes[agent].capacity.slots.get(slot as usize));
            let effect = self.world.perform(&start.task, agent, slot);
            if effect.is_fatal {
                return self.plan(self.now, Happening::Cut(agent, LATENCY));
            }
            let check_duplicates = start.task.placement.check_duplicates;
            let report = Box::new(start.report(effect, slot, self.now));
            let cost = Cost::of(&report.timeline);
            self.busy += if slot.is_some() { cost.total() } else { 0.0 };
            match report.fingerprint.filter(|_| check_duplicates) {
                Some(it) => self.plan(self.now + cost.compile, Happening::Built(link, it, report)),
                None => self.plan(self.now + cost.total(), Happening::Done(link, report)),
            }
        }
    }
}

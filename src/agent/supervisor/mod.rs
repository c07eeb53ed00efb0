//! Decides what each compiler and slot of a node does next, and what came of each task.
//!
//! It does no I/O and reads no clock. Events go in through `handle`; `poll` then gives the actions
//! that they call for, and `next_deadline` says when to poll again. Times are seconds on the
//! driver's clock.
//!
//! A task comes in through `admission`, waits for `builds` in the `compilers` and for its
//! `references`. It then waits in the `queue` until `dispatch`
//! gives it one of the `seats`. `answers` and `faults` decide what came of it, and `conclusions`
//! put that in the `outbox`.

mod admission;
mod answers;
mod builds;
mod compilers;
mod conclusions;
mod dispatch;
mod events;
mod faults;
mod outbox;
mod queue;
mod references;
mod seats;
#[cfg(test)]
mod tests;
mod throttle;

use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::admission::{Stage, TaskState};
use self::builds::Builds;
use self::compilers::CompilerState;
pub use self::events::{
    Action, ChildExit, ChildId, Event, Layout, Notice, Resources, SlotLayout, WorkerKind,
};
use self::outbox::Outbox;
use self::queue::Queue;
use self::references::Reference;
use self::seats::{Cause, Device, Health, SlotState};
use self::throttle::Throttle;
use crate::backend::build::Visibility;
use crate::protocol::ToDriver;
use crate::protocol::child::DeviceFacts;
use crate::spec::{Config, Spec};
use crate::task::TaskId;

/// Seconds that running kernels get to finish after INT or TERM.
const LAST_TRIALS: f64 = 2.0;
/// The longest sleep while a child works, in seconds.
const TICK: f64 = 0.25;
/// After a longer gap between two calls, the whole job was probably suspended.
const SUSPENSION: f64 = 0.75;

/// What the tasks are.
pub enum Subject {
    Kernels(Arc<Spec>, Arc<Visibility>),
    Commands(Arc<Spec>),
    Jobs,
}

impl Subject {
    fn spec(&self) -> Option<&Arc<Spec>> {
        match self {
            Self::Kernels(spec, _) | Self::Commands(spec) => Some(spec),
            Self::Jobs => None,
        }
    }

    fn is_kernels(&self) -> bool {
        matches!(self, Self::Kernels(..))
    }
}

pub struct Supervisor {
    subject: Subject,
    layout: Layout,
    now: f64,
    tasks: FxHashMap<TaskId, TaskState>,
    /// Numbers tasks, starts and children in the order that they come.
    serial: u64,
    builds: Builds,
    lanes: Vec<CompilerState>,
    throttle: Throttle,
    references: Vec<Reference>,
    queue: Queue,
    /// The slots, and then the cores for jobs with no GPU.
    seats: Vec<SlotState>,
    devices: Vec<Device>,
    allowed: usize,
    /// By class, and by whether the worker had the whole device.
    facts: FxHashMap<(usize, bool), DeviceFacts>,
    /// In ms, by problem size, class and baseline.
    best_times: FxHashMap<(usize, usize, Option<Config>), f64>,
    /// Some worker has got as far as judging a configuration.
    has_judged: bool,
    draining: bool,
    notice: Option<Notice>,
    /// When the trials that still run are given up.
    leave_by: Option<f64>,
    outbox: Outbox,
    actions: Vec<Action>,
}

impl Supervisor {
    pub fn new(subject: Subject, layout: Layout, now: f64) -> Self {
        let (seats, devices) = seats::arrange(&layout, matches!(subject, Subject::Jobs));
        Self {
            builds: Builds::new(layout.builds.clone()),
            lanes: (0..layout.compilers.max(1)).map(|_| CompilerState::default()).collect(),
            throttle: Throttle::default(),
            subject,
            layout,
            now,
            tasks: FxHashMap::default(),
            serial: 0,
            references: Vec::new(),
            queue: Queue::default(),
            seats,
            devices,
            allowed: 0,
            facts: FxHashMap::default(),
            best_times: FxHashMap::default(),
            has_judged: false,
            draining: false,
            notice: None,
            leave_by: None,
            outbox: Outbox::default(),
            actions: Vec::new(),
        }
    }

    pub fn handle(&mut self, event: Event, now: f64) {
        self.advance(now);
        match event {
            Event::Assign(tasks) => tasks.into_iter().for_each(|task| self.admit(task, None)),
            Event::Delivered(task, binary, bytes) => self.admit(*task, Some((binary, bytes))),
            Event::Allow(slots) => self.allowed = self.allowed.max(slots as usize),
            Event::Decisions { measure, forget } => self.apply_decisions(&measure, &forget),
            Event::Recall(tasks) => self.recall(&tasks),
            Event::Retire(slots) => self.retire(&slots),
            Event::Drain => self.drain(),
            Event::Signal(notice) => self.leave(notice),
            Event::Abort => {
                self.drain();
                self.leave_by = Some(now);
            }
            Event::Compiler(child, answer, bytes) => self.hear_compiler(child, answer, bytes),
            Event::Worker(child, answer) => self.hear_worker(child, answer),
            Event::ProgramRunner(child, answer) => match self.seat_of(child) {
                Some(seat) => self.hear_program_runner(seat, answer),
                None => self.hear_builder(child, answer),
            },
            Event::KilledForMemory(child) => self.killed_for_memory(child),
            Event::Gone(child, child_exit) => match self.seat_of(child) {
                Some(seat) => self.vacate_seat(seat, &child_exit),
                None => self.vacate_lane(child, &child_exit),
            },
            Event::ServerDied(gpu) => self.server_died(gpu),
            Event::ServerRestarted(gpu, result) => self.server_restarted(gpu, result),
        }
    }

    /// Acts on the deadlines that have passed and starts what can start. One call serves any
    /// number of events.
    pub fn poll(&mut self, now: f64) -> Vec<Action> {
        self.advance(now);
        self.expire_lanes();
        self.expire_seats();
        self.review_references();
        if self.leave_by.take_if(|time| *time <= now).is_some() {
            (0..self.seats.len()).for_each(|seat| self.dismiss(seat, Cause::Unneeded));
        }
        if !self.draining {
            self.recover_devices();
            self.dispatch();
            self.start_workers();
            self.feed_compilers();
        }
        let more_is_coming =
            !self.queue.is_empty() || self.seats.iter().any(|seat| seat.running.len() > 1);
        self.outbox.flush(now, more_is_coming, &mut self.actions);
        self.actions.extend(self.builds.take_obsolete_files().map(Action::Delete));
        mem::take(&mut self.actions)
    }

    pub fn next_deadline(&self) -> Option<f64> {
        let lanes = self.lanes.iter().filter_map(CompilerState::deadline);
        let seats = self.seats.iter().filter_map(|seat| seat.deadline);
        let timeouts = lanes.chain(seats).map(|time| time.min(self.now + TICK));
        timeouts.chain(self.leave_by).chain(self.outbox.deadline()).reduce(f64::min)
    }

    /// It was signalled, and has answered for every task.
    pub fn has_left(&self) -> bool {
        self.notice.is_some() && self.tasks.is_empty() && self.outbox.is_empty()
    }

    pub fn has_children(&self) -> bool {
        self.lanes.iter().any(|lane| lane.child.is_some())
            || self.seats.iter().any(|seat| seat.child.is_some())
            || self.devices.iter().any(|device| device.health == Health::Restarting)
    }

    fn advance(&mut self, now: f64) {
        let gap = now - self.now;
        if gap > SUSPENSION {
            self.lanes.iter_mut().for_each(|lane| lane.postpone(gap));
            let deadlines = self.seats.iter_mut().filter_map(|seat| seat.deadline.as_mut());
            deadlines.for_each(|time| *time += gap);
        }
        self.now = now;
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn start_child(&mut self, post: WorkerKind) -> ChildId {
        let child = ChildId(self.next_serial());
        self.actions.push(Action::Start(child, post));
        child
    }

    fn send(&mut self, message: ToDriver) {
        self.actions.push(Action::Send(message));
    }

    fn recall(&mut self, tasks: &[TaskId]) {
        for id in tasks {
            let Some(held) = self.tasks.get(id) else { continue };
            let begun = held.stage == Stage::Running
                || held.timeline.compile.is_some()
                || held.build.is_some_and(|key| self.builds.is_running(&key));
            if !begun {
                self.give_back(*id);
            }
        }
    }

    fn retire(&mut self, slots: &[u32]) {
        for seat in slots.iter().map(|&slot| slot as usize) {
            if seat < self.layout.slots.len() {
                self.seats[seat].retired = true;
                if self.seats[seat].running.is_empty() {
                    self.dismiss(seat, Cause::Unneeded);
                }
            }
        }
        for id in self.tasks_in_order(|held| !self.has_seats_for(held)) {
            if self.tasks.get(&id).is_some_and(|held| held.stage != Stage::Running) {
                self.give_back(id);
            }
        }
    }

    fn drain(&mut self) {
        self.draining = true;
        for id in self.tasks_in_order(|held| held.stage != Stage::Running) {
            self.give_back(id);
        }
        self.dismiss_compilers();
    }

    /// Tells the driver why nothing more can be done here.
    fn give_up(&mut self, message: ToDriver) {
        if !self.draining {
            self.outbox.flush(self.now, false, &mut self.actions);
            self.send(message);
            self.drain();
        }
    }

    fn leave(&mut self, notice: Notice) {
        if self.notice.is_none() {
            self.send(ToDriver::Leaving);
        }
        // Slurm sends TERM twice, and the second must not bring the end nearer or put it off.
        if self.notice != Some(Notice::Terminate) {
            self.notice = Some(notice);
            if notice == Notice::Terminate {
                let grace = if self.subject.is_kernels() { LAST_TRIALS } else { 0.0 };
                self.leave_by = Some(self.now + grace);
            }
        }
        self.outbox.return_interrupted(notice);
        self.drain();
    }

    fn tasks_in_order(&self, wanted: impl Fn(&TaskState) -> bool) -> Vec<TaskId> {
        let chosen = self.tasks.values().filter(|held| wanted(held));
        let mut tasks: Vec<_> = chosen.map(|held| (held.order, held.task.id)).collect();
        tasks.sort_unstable();
        tasks.into_iter().map(|(_, id)| id).collect()
    }
}

//! The places where tasks run, and the devices that they share.

use std::collections::VecDeque;

use super::outbox::SignalChance;
use super::{Action, ChildId, Layout, Supervisor, WorkerKind};
use crate::task::{Isolation, Measurement, Outcome, Sharing, TaskId};

/// Seconds for a worker to open its device, which may have to wait for another user's MPS server.
pub const START_LIMIT: f64 = 120.0;

/// A slot, or a core for jobs with no GPU.
#[derive(Default)]
pub struct SlotState {
    /// A position among the supervisor's devices; none for a core.
    pub device: Option<usize>,
    /// The first slot of the same class and target.
    pub class: usize,
    pub retired: bool,
    pub child: Option<Child>,
    /// Its next worker is to have the whole device.
    pub wants_whole: bool,
    /// The first is running, and any others have been sent on behind it.
    pub running: VecDeque<TaskId>,
    /// When the first began.
    pub since: f64,
    /// When its child has taken too long; with no child, when it may start another.
    pub deadline: Option<f64>,
    /// The devices on which nothing else may run meanwhile.
    pub claims: Vec<usize>,
    pub stackable: bool,
    /// No compiler may run meanwhile.
    pub needs_quiet: bool,
    /// Another task has been on the device while the first ran.
    pub had_company: bool,
    /// The worker is filling buffers or running the reference.
    pub preparing: bool,
    /// A moving average of the seconds that a trial takes.
    pub pace: Option<f64>,
    /// Children in a row that ended without judging anything.
    pub false_starts: u32,
}

pub struct Child {
    pub id: ChildId,
    pub state: ChildState,
    pub whole: bool,
    pub under_mps: bool,
    pub has_answered: bool,
}

pub enum ChildState {
    Starting,
    Ready,
    /// Its tasks stay in the seat until it is gone, so that nothing is timed beside it.
    Ending(Cause),
}

/// Why a child was told to end.
pub enum Cause {
    /// Its tasks are to run elsewhere or later.
    Unneeded,
    /// A neighbour's fault may have reached its task.
    Disturbed,
    /// Its first task has failed.
    Failed(Box<Measurement>, SignalChance),
    /// Filling buffers or running the reference has failed.
    Unprepared(String),
    /// It cannot use its device.
    Unable(String),
}

/// A GPU, or the processor for CPU slots.
pub struct Device {
    pub gpu: Option<usize>,
    pub slots: Vec<usize>,
    /// It is served by our own MPS daemon.
    pub has_server: bool,
    pub health: Health,
    /// How often its daemon has died.
    pub deaths: u32,
    /// The serial number of the last start on it.
    pub last_start: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Sound,
    /// After a fault, the MPS server takes no client until all of its present ones have gone.
    Clearing {
        restart: bool,
    },
    Restarting,
}

pub fn arrange(layout: &Layout, with_cores: bool) -> (Vec<SlotState>, Vec<Device>) {
    let mut devices: Vec<Device> = Vec::new();
    let mut seats = Vec::new();
    for (at, slot) in layout.slots.iter().enumerate() {
        let device =
            devices.iter().position(|device| device.gpu == slot.gpu).unwrap_or_else(|| {
                devices.push(Device {
                    gpu: slot.gpu,
                    slots: Vec::new(),
                    has_server: slot.gpu.is_some()
                        && matches!(
                            slot.class.sharing,
                            Sharing::Mps { .. } | Sharing::Green { .. }
                        ),
                    health: Health::Sound,
                    deaths: 0,
                    last_start: 0,
                });
                devices.len() - 1
            });
        devices[device].slots.push(at);
        let mut slots = layout.slots.iter();
        let class = slots.position(|it| it.class == slot.class && it.target == slot.target);
        seats.push(SlotState {
            device: Some(device),
            class: class.unwrap_or(at),
            ..SlotState::default()
        });
    }
    if with_cores {
        seats.extend((0..layout.cores.max(1)).map(|_| SlotState::default()));
    }
    (seats, devices)
}

impl SlotState {
    pub fn is_ending(&self) -> bool {
        self.child.as_ref().is_some_and(|child| matches!(child.state, ChildState::Ending(_)))
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }
}

impl Supervisor {
    pub(super) fn seat_of(&self, child: ChildId) -> Option<usize> {
        self.seats.iter().position(|seat| seat.child.as_ref().is_some_and(|it| it.id == child))
    }

    pub(super) fn device_of(&self, seat: usize) -> Option<&Device> {
        self.devices.get(self.seats[seat].device?)
    }

    pub(super) fn has_server(&self, seat: usize) -> bool {
        self.device_of(seat).is_some_and(|device| device.has_server)
    }

    /// Whether a task with this solitude gets more in this slot than the slot's share.
    pub(super) fn takes_whole(&self, slot: usize, isolation: Isolation) -> bool {
        isolation == Isolation::WholeDevice
            && self.device_of(slot).is_some_and(|it| it.has_server || it.slots.len() > 1)
    }

    /// Workers open their devices while the first kernels compile, and again after each crash.
    pub(super) fn start_workers(&mut self) {
        if !self.subject.is_kernels() {
            return;
        }
        for slot in 0..self.layout.slots.len().min(self.allowed) {
            let seat = &self.seats[slot];
            let is_open = |device: &Device| {
                // Making a context would disturb a trial that is meant to be alone.
                let is_claimed = device.slots.iter().any(|&it| !self.seats[it].claims.is_empty());
                device.health == Health::Sound && !is_claimed
            };
            let is_vacant = seat.child.is_none() && seat.deadline.is_none() && !seat.retired;
            if is_vacant && self.device_of(slot).is_some_and(is_open) {
                self.occupy(slot, WorkerKind::Worker { slot, whole: seat.wants_whole });
                self.seats[slot].deadline = Some(self.now + START_LIMIT);
            }
        }
    }

    pub(super) fn occupy(&mut self, seat: usize, post: WorkerKind) -> ChildId {
        let id = self.start_child(post);
        let (state, whole) = match post {
            WorkerKind::Worker { whole, .. } => (ChildState::Starting, whole),
            _ => (ChildState::Ready, false),
        };
        self.seats[seat].child =
            Some(Child { id, state, whole, under_mps: false, has_answered: false });
        id
    }

    pub(super) fn dismiss(&mut self, seat: usize, cause: Cause) {
        let seat = &mut self.seats[seat];
        if let (false, Some(child)) = (seat.is_ending(), &mut seat.child) {
            let patiently = match &cause {
                Cause::Unneeded => {
                    seat.running.is_empty() && matches!(child.state, ChildState::Ready)
                }
                Cause::Failed(failure, _) => failure.outcome != Outcome::TimedOut,
                Cause::Disturbed | Cause::Unable(_) => true,
                Cause::Unprepared(_) => false,
            };
            child.state = ChildState::Ending(cause);
            seat.deadline = None;
            self.actions.push(Action::End { child: child.id, patiently });
        }
    }

    /// The conditions that the seat's first task really runs under.
    pub(super) fn sharing_in(&self, seat: usize, under_mps: bool) -> Sharing {
        let Some(slot) = self.layout.slots.get(seat) else { return Sharing::Alone };
        let first = self.seats[seat].running.front().and_then(|id| self.tasks.get(id));
        let isolation = first.map_or(Isolation::Shared, |held| self.need(held).isolation);
        let slots = self.device_of(seat).map_or(1, |device| device.slots.len() as u32);
        match slot.class.sharing {
            Sharing::Allocation | Sharing::SiteMps => slot.class.sharing,
            _ if under_mps && !self.has_server(seat) => Sharing::SiteMps,
            _ if isolation == Isolation::WholeDevice => Sharing::Alone,
            Sharing::Mps { .. } | Sharing::Green { .. } if under_mps => slot.class.sharing,
            _ if isolation == Isolation::AloneOnShare || slots == 1 => Sharing::Alone,
            Sharing::Alone => Sharing::Alone,
            _ => Sharing::TimeSliced { slots },
        }
    }
}

//! Gives queued tasks their seats.

use super::admission::{Stage, UNFIT};
use super::queue::Need;
use super::seats::{Cause, ChildState, Health};
use super::{Action, Resources, SlotLayout, Subject, Supervisor, WorkerKind};
use crate::agent::program_messages::ProgramKind;
use crate::protocol::child::RunRequest;
use crate::task::{Effort, Isolation, Sharing, TaskId, Work};

/// Seconds of trials that a worker is sent ahead, so that it never waits for the agent.
const STACKED_SECONDS: f64 = 0.004;
const MOST_STACKED: f64 = 64.0;

/// What one pass over the queue has set aside for tasks that cannot start yet. Later tasks must
/// leave it alone, or those that need whole devices would wait for ever.
#[derive(Default)]
struct Reserved {
    devices: Vec<usize>,
    seats: Vec<usize>,
}

impl Supervisor {
    pub(super) fn dispatch(&mut self) {
        let mut unmet = Vec::new();
        let claims = self.seats.iter().flat_map(|seat| seat.claims.iter().copied());
        let mut reserved = Reserved { devices: claims.collect(), seats: Vec::new() };
        while let Some((need, id)) = self.queue.first(&unmet) {
            let need = need.clone();
            let seats = match (need.gpus, need.isolation) {
                (0, _) => self.find_core(),
                (_, Isolation::Shared) => self.find_share(&need, &mut reserved),
                _ => self.find_devices(&need, &mut reserved),
            };
            match seats {
                Some(seats) => self.start(id, &need, seats),
                None => unmet.push(need),
            }
        }
    }

    fn find_core(&self) -> Option<Vec<usize>> {
        let mut cores = self.layout.slots.len()..self.seats.len();
        if self.cores_are_full() {
            return None;
        }
        Some(vec![cores.find(|&at| !self.seats[at].is_busy() && self.is_ready(at, false))?])
    }

    /// On a node with no GPU, jobs in slots and jobs that ask for no GPU share the same cores.
    fn cores_are_full(&self) -> bool {
        let on_cpu = |seat: &usize| self.layout.slots.get(*seat).is_none_or(|it| it.gpu.is_none());
        let busy = (0..self.seats.len()).filter(on_cpu).filter(|&at| self.seats[at].is_busy());
        busy.count() >= self.layout.cores.max((0..self.layout.slots.len()).filter(on_cpu).count())
    }

    /// The slots that the task may use, and that nothing earlier has a right to.
    fn open_slots(&self, need: &Need, reserved: &Reserved) -> Vec<usize> {
        let is_open = |&slot: &usize| {
            let seat = &self.seats[slot];
            need.admits(slot)
                && !seat.retired
                && !reserved.seats.contains(&slot)
                && seat.device.is_some_and(|device| {
                    self.devices[device].health == Health::Sound
                        && !reserved.devices.contains(&device)
                })
        };
        (0..self.layout.slots.len().min(self.allowed)).filter(is_open).collect()
    }

    fn busy_neighbours(&self, slot: usize) -> usize {
        let slots = self.device_of(slot).map_or(&[][..], |device| &device.slots);
        slots.iter().filter(|&&other| self.seats[other].is_busy()).count()
    }

    /// Shepherds are started as they are needed, and serve a share and a whole device alike.
    fn is_ready(&self, seat: usize, whole: bool) -> bool {
        let (seat, is_worker) = (&self.seats[seat], self.subject.is_kernels());
        match &seat.child {
            Some(child) => {
                matches!(child.state, ChildState::Ready) && (!is_worker || child.whole == whole)
            }
            None => !is_worker && seat.deadline.is_none(),
        }
    }

    /// Has an idle seat's worker replaced, if it is not of the kind that is wanted.
    fn convert(&mut self, slot: usize, whole: bool) {
        let seat = &mut self.seats[slot];
        seat.wants_whole = whole;
        if !seat.is_busy() && self.subject.is_kernels() && self.is_ready(slot, !whole) {
            self.dismiss(slot, Cause::Unneeded);
        }
    }

    fn find_share(&mut self, need: &Need, reserved: &mut Reserved) -> Option<Vec<usize>> {
        let open = self.open_slots(need, reserved);
        let idle = open.iter().copied().filter(|&slot| !self.seats[slot].is_busy());
        let best = idle.min_by_key(|&slot| {
            let last_start = self.device_of(slot).map(|device| device.last_start);
            (!self.is_ready(slot, false), self.busy_neighbours(slot), last_start)
        });
        match best {
            Some(slot) if self.layout.slots[slot].gpu.is_none() && self.cores_are_full() => {}
            Some(slot) if self.is_ready(slot, false) => return Some(vec![slot]),
            Some(slot) => {
                self.convert(slot, false);
                reserved.seats.push(slot);
            }
            None => {}
        }
        let has_room = |&slot: &usize| {
            let seat = &self.seats[slot];
            let depth = seat.pace.map_or(0.0, |pace| (STACKED_SECONDS / pace).min(MOST_STACKED));
            need.stackable
                && seat.stackable
                && (1..depth as usize).contains(&seat.running.len())
                && self.is_ready(slot, false)
        };
        let shortest = open.into_iter().filter(has_room);
        Some(vec![shortest.min_by_key(|&slot| self.seats[slot].running.len())?])
    }

    /// One slot on each of as many idle devices as the task needs.
    fn find_devices(&mut self, need: &Need, reserved: &mut Reserved) -> Option<Vec<usize>> {
        let mut open = self.open_slots(need, reserved);
        let is_ready = |slot: usize| self.is_ready(slot, self.takes_whole(slot, need.isolation));
        open.sort_by_key(|&slot| (self.busy_neighbours(slot), !is_ready(slot)));
        let mut chosen = Vec::new();
        for slot in open {
            let device = self.seats[slot].device?;
            if chosen.len() < need.gpus as usize && !reserved.devices.contains(&device) {
                reserved.devices.push(device);
                chosen.push(slot);
            }
        }
        let first = *chosen.first()?;
        if !is_ready(first) {
            self.convert(first, self.takes_whole(first, need.isolation));
            return None;
        }
        let are_idle = chosen.iter().all(|&slot| self.busy_neighbours(slot) == 0);
        chosen.sort_by_key(|&slot| (slot != first, slot));
        (are_idle && chosen.len() == need.gpus as usize).then_some(chosen)
    }

    /// Starts the task in the first of `seats`.
    fn start(&mut self, id: TaskId, need: &Need, seats: Vec<usize>) {
        let at = seats[0];
        let claims = match need.isolation {
            Isolation::Shared => Vec::new(),
            _ => seats.iter().filter_map(|&seat| self.seats[seat].device).collect(),
        };
        let place = match at.checked_sub(self.layout.slots.len()) {
            Some(core) => Resources::Core(core),
            None if need.isolation == Isolation::WholeDevice => Resources::Whole(seats),
            None => Resources::Share(at),
        };
        let request = match self.request(id, at, place) {
            Ok(request) => request,
            Err(message) => return self.refuse(id, message),
        };
        let Some(held) = self.tasks.get_mut(&id) else { return };
        held.stage = Stage::Running;
        self.queue.remove(held.order);
        // Whoever asked for several CPU slots has chosen throughput over undisturbed times.
        let is_whole_host =
            |slot: &SlotLayout| slot.gpu.is_none() && slot.class.sharing == Sharing::Alone;
        let is_timed_on_host =
            held.trial().is_some() && self.layout.slots.get(at).is_some_and(is_whole_host);
        let seat = &mut self.seats[at];
        seat.needs_quiet = is_timed_on_host || held.is_careful();
        (seat.stackable, seat.claims) = (need.stackable, claims);
        seat.running.push_back(id);
        if seat.running.len() == 1 {
            self.begin_first(at);
        }
        if self.seats[at].needs_quiet {
            self.pause_compilers();
        }
        self.actions.push(request);
    }

    fn request(&mut self, id: TaskId, seat: usize, place: Resources) -> Result<Action, String> {
        let child = match &self.seats[seat].child {
            Some(child) => child.id,
            None => {
                let slot = (seat < self.layout.slots.len()).then_some(seat);
                self.occupy(seat, WorkerKind::ProgramRunner { slot })
            }
        };
        let held = self.tasks.get(&id).ok_or(UNFIT)?;
        match (&held.task.work, &self.subject) {
            (Work::Job(job), _) => {
                let kind = ProgramKind::Job {
                    number: job.number,
                    attempt: job.attempt,
                    is_line: job.is_line,
                    background: job.background,
                    timeout: job.timeout,
                };
                Ok(Action::ProgramRequest(child, kind, job.command.clone(), place))
            }
            (Work::Trial(trial), Subject::Commands(spec)) => {
                let directory = held.binary.as_ref().map(|built| built.path.to_string_lossy());
                let command =
                    spec.command(held.point().ok_or(UNFIT)?, &directory.unwrap_or_default());
                let kind = ProgramKind::Trial { number: trial.number };
                let request =
                    command.map(|command| Action::ProgramRequest(child, kind, command, place));
                request.map_err(|error| error.to_string())
            }
            _ => {
                let mut trial = held.trial().ok_or(UNFIT)?.clone();
                if let Effort::Screen { may_cut_short: true, best_time } = &mut trial.effort {
                    let baseline = trial.baseline.as_ref().map(|baseline| baseline.config.clone());
                    let ours = self.best_times.get(&(trial.size, self.seats[seat].class, baseline));
                    *best_time = best_time.iter().chain(ours).copied().reduce(f64::min);
                }
                let reference = held.reference.and_then(|at| self.references[at].built());
                let binary = held.binary.clone().ok_or(UNFIT)?;
                Ok(Action::Run(child, RunRequest { trial, binary, reference }))
            }
        }
    }

    /// Starts the clock of the task that has come to be the seat's first.
    pub(super) fn begin_first(&mut self, at: usize) {
        let has_company = self.busy_neighbours(at) > 1;
        let serial = self.next_serial();
        if let Some(device) = self.seats[at].device.map(|device| &mut self.devices[device]) {
            device.last_start = serial;
            for &slot in &device.slots {
                let seat = &mut self.seats[slot];
                seat.had_company = has_company || (slot != at && seat.had_company);
            }
        }
        self.seats[at].since = self.now;
        self.seats[at].preparing = false;
        self.restart_timeout(at);
    }
}

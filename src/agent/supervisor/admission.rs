//! A task's way from its assignment to the queue, and out of the supervisor.

use std::path::Path;

use super::builds::{Order, Product, Waiter};
use super::memo::Identity;
use super::outbox::Suspicion;
use super::queue::Need;
use super::references::Audience;
use super::{Action, Subject, Supervisor};
use crate::protocol::ToDriver;
use crate::spec::{Digest, Point, Role};
use crate::task::{
    Binary, Effort, Measurement, Outcome, Report, Sharing, Solitude, Task, TaskId, Timeline, Trial,
    Work,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Its recipe needs `sm_count`. It stands in the queue, so that a worker is started for it.
    AwaitingFacts,
    Building,
    AwaitingReference,
    /// An identical trial is being measured.
    Following,
    Queued,
    Running,
}

/// A task that the driver has had no answer for.
pub struct Held {
    pub task: Task,
    pub order: u64,
    pub stage: Stage,
    /// The first slot that it may run in.
    pub home: Option<usize>,
    pub sm_count: Option<u32>,
    /// The build that it holds a use of.
    pub build: Option<Digest>,
    pub binary: Option<Binary>,
    pub reference: Option<usize>,
    pub fingerprint: Option<Digest>,
    /// Others may borrow its measurement under this name.
    pub leads: Option<Identity>,
    /// It was in flight at a fault under MPS, and now runs with no neighbour.
    pub quarantined: bool,
    /// Its worker has crashed once.
    pub retried: bool,
    pub timeline: Timeline,
}

impl Held {
    pub fn trial(&self) -> Option<&Trial> {
        match &self.task.work {
            Work::Trial(trial) | Work::Build { trial, .. } => Some(trial),
            Work::Job(_) => None,
        }
    }

    pub fn point(&self) -> Option<Point<'_>> {
        let trial = self.trial()?;
        Some(Point { config: &trial.config, size: trial.size, sm_count: self.sm_count })
    }

    pub fn is_careful(&self) -> bool {
        self.trial().is_some_and(|trial| trial.effort == Effort::Careful)
    }

    pub fn awaits_reference(&self, at: usize) -> bool {
        self.stage == Stage::AwaitingReference && self.reference == Some(at)
    }
}

impl Supervisor {
    pub(super) fn admit(&mut self, task: Task, delivered: Option<(Binary, u64)>) {
        let id = task.id;
        if self.tasks.contains_key(&id) {
            return;
        }
        let mut held = Held {
            task,
            order: self.next_serial(),
            stage: Stage::Building,
            home: None,
            sm_count: None,
            build: delivered.clone().map(|(binary, bytes)| self.builds.adopt(binary, bytes)),
            binary: delivered.map(|(binary, _)| binary),
            reference: None,
            fingerprint: None,
            leads: None,
            quarantined: false,
            retried: false,
            timeline: Timeline::default(),
        };
        self.settle_home(&mut held);
        let (gpus, has_seats) = (self.need(&held).gpus, self.has_seats_for(&held));
        self.tasks.insert(id, held);
        let present = self.devices.iter().filter(|device| device.gpu.is_some()).count();
        if gpus > 1 && gpus as usize > present && !self.draining {
            self.refuse(id, format!("it needs {gpus} GPUs, and this node has {present}"));
        } else if self.draining || !has_seats {
            self.give_back(id);
        } else {
            self.prepare(id);
        }
    }

    /// A kernel is built for one class of slot, and so keeps to that class.
    fn settle_home(&self, held: &mut Held) {
        let need = self.need(held);
        if need.gpus == 0 {
            return;
        }
        let slots = (0..self.layout.slots.len()).filter(|&slot| need.admits(slot));
        held.home = slots.clone().find(|&slot| !self.seats[slot].retired);
        if let Some(home) = held.home.filter(|_| self.subject.is_kernels()) {
            let is_alike = |slot: &usize| self.seats[*slot].class == self.seats[home].class;
            if !slots.clone().all(|slot| is_alike(&slot)) {
                held.task.placement.slots = slots.filter(is_alike).map(|at| at as u32).collect();
            }
        }
    }

    pub(super) fn need(&self, held: &Held) -> Need {
        let gpus = match (&held.task.work, &self.subject) {
            (Work::Build { .. }, _) => 0,
            (Work::Job(job), _) => job.gpus,
            (Work::Trial(_), Subject::Commands(spec)) => spec.command_gpus().max(1),
            (Work::Trial(_), _) => 1,
        };
        let solitude = match held.task.placement.solitude {
            _ if gpus > 1 => Solitude::WholeDevice,
            Solitude::Shared if held.quarantined => Solitude::AloneOnShare,
            solitude => solitude,
        };
        let stackable =
            self.subject.is_kernels() && solitude == Solitude::Shared && !held.is_careful();
        Need { slots: held.task.placement.slots.clone(), solitude, gpus, stackable }
    }

    pub(super) fn has_seats_for(&self, held: &Held) -> bool {
        let need = self.need(held);
        let usable = |slot: &usize| need.admits(*slot) && !self.seats[*slot].retired;
        let devices = self.devices.iter().filter(|device| device.slots.iter().any(usable));
        devices.take(need.gpus as usize).count() == need.gpus as usize
    }

    /// Has the task built, if it needs that.
    pub(super) fn prepare(&mut self, id: TaskId) {
        let prepared = match self.subject {
            Subject::Kernels(..) => self.prepare_kernel(id),
            Subject::Commands(_) => self.prepare_command(id),
            Subject::Jobs => Some(Ok(self.enqueue(id, Stage::Queued))),
        };
        match prepared {
            Some(Ok(())) => {}
            Some(Err(message)) => self.refuse(id, message),
            None => self.refuse(id, "this kind of task is no part of the run".into()),
        }
    }

    fn prepare_kernel(&mut self, id: TaskId) -> Option<Result<(), String>> {
        let Subject::Kernels(spec, visibility) = &self.subject else { return None };
        let (spec, visibility) = (spec.clone(), visibility.clone());
        let held = self.tasks.get(&id)?;
        let size = held.trial()?.size;
        let (target, sm_count, is_verified_here) = match &held.task.work {
            Work::Build { target, sm_count, ship, .. } => (target.clone(), *sm_count, !ship),
            _ => {
                let home = held.home?;
                let whole = self.takes_whole(home, held.task.placement.solitude);
                let sm_count = match self.facts.get(&(self.seats[home].class, whole)) {
                    _ if !spec.uses_sm_count() => None,
                    Some(facts) => facts.sm_count_for(&spec, &held.trial()?.config),
                    None => return Some(Ok(self.enqueue(id, Stage::AwaitingFacts))),
                };
                (self.layout.slots[home].target.clone(), sm_count, true)
            }
        };
        let audience = Audience { target: target.clone(), size, sm_count };
        let reference = if is_verified_here { self.reference_for(audience) } else { None };
        let held = self.tasks.get_mut(&id)?;
        (held.sm_count, held.reference, held.stage) = (sm_count, reference, Stage::Building);
        let product = match held.binary.clone() {
            Some(delivered) => Some(Ok(delivered)),
            None => {
                let recipe = match spec.recipe(held.point()?, Role::Candidate) {
                    Ok(recipe) => visibility.narrow(recipe),
                    Err(error) => return Some(Err(error.to_string())),
                };
                let key = *held.build.insert(Digest::of(&(&recipe, &target)));
                self.builds.demand(key, Waiter::Task(id), |_| Order::Kernel(recipe, target))
            }
        };
        if let Some(product) = product {
            self.built(id, product);
            self.review_references();
        }
        Some(Ok(()))
    }

    fn prepare_command(&mut self, id: TaskId) -> Option<Result<(), String>> {
        let spec = self.subject.spec()?;
        let held = self.tasks.get_mut(&id)?;
        let point = held.point()?;
        let step = match spec.build_command(point, "") {
            Ok(Some(step)) => step,
            Ok(None) => return Some(Ok(self.proceed(id))),
            Err(error) => return Some(Err(error.to_string())),
        };
        let key = Digest::of(&step);
        // The directory is only text to the command, so what worked without it works with it.
        let order = |directory: &Path| {
            let placed = spec.build_command(point, &directory.to_string_lossy());
            Order::Step(placed.ok().flatten().unwrap_or(step))
        };
        let product = self.builds.demand(key, Waiter::Task(id), order);
        held.build = Some(key);
        if let Some(product) = product {
            self.built(id, product);
        }
        Some(Ok(()))
    }

    pub(super) fn built(&mut self, id: TaskId, product: Product) {
        let Some(held) = self.tasks.get_mut(&id) else { return };
        match product {
            Ok(binary) => {
                held.binary = Some(binary);
                self.proceed(id);
            }
            Err(failure) => self.conclude(id, failure.0, None, failure.1),
        }
    }

    /// Takes a task that has its binary as far as it can go without a seat.
    pub(super) fn proceed(&mut self, id: TaskId) {
        let Some(held) = self.tasks.get_mut(&id) else { return };
        if held.reference.is_some_and(|at| self.references[at].built().is_none()) {
            held.stage = Stage::AwaitingReference;
            return;
        }
        if let Work::Build { ship, .. } = held.task.work {
            let shipment = held.binary.clone().filter(|_| ship);
            let Some(report) = self.release(id, Measurement::new(Outcome::Ok), None) else {
                return;
            };
            match shipment {
                Some(binary) => self.actions.push(Action::Ship(Box::new(report), binary.path)),
                None => self.outbox.report(report, Suspicion::None, self.now),
            }
            return;
        }
        if let (Subject::Kernels(spec, _), Some(binary), Some(point)) =
            (&self.subject, &held.binary, held.point())
        {
            held.fingerprint = match spec.launch_plan(point, Role::Candidate) {
                Ok(plan) => Some(Digest::of(&(binary.digest, point.size, plan))),
                Err(error) => return self.refuse(id, error.to_string()),
            };
        }
        self.borrow_or_enqueue(id);
    }

    fn borrow_or_enqueue(&mut self, id: TaskId) {
        let Some(held) = self.tasks.get(&id) else { return };
        let need = self.need(held);
        let (Some(fingerprint), Some(home), true) = (held.fingerprint, held.home, need.stackable)
        else {
            return self.enqueue(id, Stage::Queued);
        };
        let identity = (fingerprint, self.seats[home].class);
        let effort = held.trial().map(|trial| trial.effort);
        let may_be_short = matches!(effort, Some(Effort::Screen { may_cut_short: true, .. }));
        // A trial that is kept off a slot must not get that slot's verdict either.
        let loan = self.memo.loan(&identity).filter(|loan| {
            need.admits(loan.slot)
                && !self.seats[loan.slot].retired
                && (may_be_short || !loan.measurement.cut_short)
        });
        if let Some(loan) = loan.cloned() {
            if let Some(report) =
                self.release(id, loan.measurement, Some((loan.slot, loan.sharing)))
            {
                self.outbox.report(Report { borrowed: true, ..report }, Suspicion::None, self.now);
            }
            return;
        }
        let leads = self.memo.lead_or_follow(identity, id);
        let Some(held) = self.tasks.get_mut(&id) else { return };
        held.stage = Stage::Following;
        if leads {
            held.leads = Some(identity);
            self.enqueue(id, Stage::Queued);
        }
    }

    pub(super) fn enqueue(&mut self, id: TaskId, stage: Stage) {
        let Some(held) = self.tasks.get(&id) else { return };
        if self.draining || !self.has_seats_for(held) {
            return self.give_back(id);
        }
        self.queue.push(self.need(held), held.order, id);
        self.tasks.entry(id).and_modify(|held| held.stage = stage);
    }

    pub(super) fn give_back(&mut self, id: TaskId) {
        if self.remove(id).is_some() {
            self.outbox.give_back(id);
        }
    }

    pub(super) fn refuse(&mut self, id: TaskId, message: String) {
        let failure = Measurement::failure(Outcome::LaunchFailed, message);
        self.conclude(id, failure, None, Suspicion::None);
    }

    /// Reports the task, unless it failed in a way that the agent's own signal explains.
    pub(super) fn conclude(
        &mut self,
        id: TaskId,
        measurement: Measurement,
        seat: Option<(usize, Sharing)>,
        suspicion: Suspicion,
    ) {
        let failed = measurement.outcome != Outcome::Ok;
        if failed && self.notice.is_some_and(|notice| suspicion.is_pardoned_by(notice)) {
            return self.give_back(id);
        }
        if let Some(Work::Job(job)) = self.tasks.get(&id).map(|held| &held.task.work) {
            self.actions.push(Action::SendLogs(job.number));
        }
        if let Some(report) = self.release(id, measurement, seat) {
            self.outbox.report(report, if failed { suspicion } else { Suspicion::None }, self.now);
        }
    }

    fn release(
        &mut self,
        id: TaskId,
        measurement: Measurement,
        seat: Option<(usize, Sharing)>,
    ) -> Option<Report> {
        let held = self.remove(id)?;
        let planned = held.home.map(|slot| (slot, self.layout.slots[slot].class.sharing));
        let slot = seat.or(planned).filter(|(seat, _)| *seat < self.layout.slots.len());
        Some(Report {
            task: id,
            measurement,
            slot: slot.map(|(slot, _)| slot as u32),
            sharing: slot.map_or(Sharing::Alone, |(_, sharing)| sharing),
            fingerprint: held.fingerprint,
            borrowed: false,
            timeline: held.timeline,
            binary: None,
        })
    }

    fn remove(&mut self, id: TaskId) -> Option<Held> {
        let held = self.tasks.remove(&id)?;
        if matches!(held.stage, Stage::Queued | Stage::AwaitingFacts) {
            self.queue.remove(held.order);
        }
        if let Some(key) = held.build {
            self.builds.release(key, Waiter::Task(id));
        }
        let followers = held.leads.map(|identity| self.memo.take_followers(&identity));
        for follower in followers.unwrap_or_default() {
            match self.tasks.get(&follower).filter(|other| other.stage == Stage::Following) {
                // Each would otherwise lead in turn and be given back, ever deeper in the stack.
                Some(other) if self.draining || !self.has_seats_for(other) => {
                    self.give_back(follower);
                }
                Some(_) => self.borrow_or_enqueue(follower),
                None => {}
            }
        }
        Some(held)
    }

    /// Every child may have the same thing to say; the driver hears it once.
    pub(super) fn warn(&mut self, text: String) {
        if self.outbox.is_news(&text) {
            self.send(ToDriver::Warning(text));
        }
    }
}

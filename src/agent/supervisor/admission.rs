//! A task's way from its assignment to the queue.

use std::path::Path;

use super::builds::{BuildInput, Product, Waiter};
use super::outbox::SignalChance;
use super::queue::Need;
use super::references::ReferenceKey;
use super::{Action, Subject, Supervisor};
use crate::backend::build::Visibility;
use crate::spec::{Digest, Point, Role, Spec};
use crate::task::{
    Binary, BuiltTrial, Effort, Isolation, Measurement, Outcome, Task, TaskId, Timeline, Trial,
    Work,
};

/// Only a faulty driver could cause this.
pub const UNFIT: &str = "this kind of task is no part of the run";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Its recipe needs `sm_count`. It stands in the queue, so that a worker is started for it.
    AwaitingFacts,
    Building,
    AwaitingReference,
    /// The driver has been asked whether to measure it.
    Claiming,
    Queued,
    Running,
}

/// A task that the driver has had no answer for.
pub struct TaskState {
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
    /// It was in flight at a fault under MPS, and now runs with no neighbour.
    pub quarantined: bool,
    /// Its worker has crashed once.
    pub retried: bool,
    pub timeline: Timeline,
    pub other_slots: Vec<u32>,
}

impl TaskState {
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

    pub fn is_screening(&self) -> bool {
        self.trial().is_some_and(|trial| matches!(trial.effort, Effort::Screen { .. }))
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
        let mut held = TaskState {
            task,
            order: self.next_serial(),
            stage: Stage::Building,
            home: None,
            sm_count: None,
            build: delivered.clone().map(|(binary, bytes)| self.builds.adopt(binary, bytes)),
            binary: delivered.map(|(binary, _)| binary),
            reference: None,
            fingerprint: None,
            quarantined: false,
            retried: false,
            timeline: Timeline::default(),
            other_slots: Vec::new(),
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
    fn settle_home(&self, held: &mut TaskState) {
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

    pub(super) fn need(&self, held: &TaskState) -> Need {
        let gpus = match (&held.task.work, &self.subject) {
            (Work::Build { .. }, _) => 0,
            (Work::Job(job), _) => job.gpus,
            (Work::Trial(_), Subject::Commands(spec)) => spec.command_gpus().max(1),
            (Work::Trial(_), _) => 1,
        };
        let isolation = match held.task.placement.isolation {
            _ if gpus > 1 => Isolation::WholeDevice,
            Isolation::Shared if held.quarantined => Isolation::AloneOnShare,
            isolation => isolation,
        };
        let stackable =
            self.subject.is_kernels() && isolation == Isolation::Shared && held.is_screening();
        Need { slots: held.task.placement.slots.clone(), isolation, gpus, stackable }
    }

    pub(super) fn has_seats_for(&self, held: &TaskState) -> bool {
        let need = self.need(held);
        let usable = |slot: &usize| need.admits(*slot) && !self.seats[*slot].retired;
        let devices = self.devices.iter().filter(|device| device.slots.iter().any(usable));
        devices.take(need.gpus as usize).count() == need.gpus as usize
    }

    /// Has the task built, if it needs that.
    pub(super) fn prepare(&mut self, id: TaskId) {
        let prepared = match &self.subject {
            Subject::Kernels(spec, visibility) => {
                self.prepare_kernel(id, &spec.clone(), &visibility.clone())
            }
            Subject::Commands(spec) => self.prepare_command(id, &spec.clone()),
            Subject::Jobs => return self.enqueue(id, Stage::Queued),
        };
        if let Err(message) = prepared {
            self.refuse(id, message);
        }
    }

    fn prepare_kernel(
        &mut self,
        id: TaskId,
        spec: &Spec,
        visibility: &Visibility,
    ) -> Result<(), String> {
        let held = self.tasks.get(&id).ok_or(UNFIT)?;
        let trial = held.trial().ok_or(UNFIT)?;
        let (target, sm_count, is_verified_here) = match &held.task.work {
            Work::Build { target, sm_count, ship, .. } => (target.clone(), *sm_count, !ship),
            _ => {
                let home = held.home.ok_or(UNFIT)?;
                let whole = self.takes_whole(home, held.task.placement.isolation);
                let sm_count = match self.facts.get(&(self.seats[home].class, whole)) {
                    _ if !spec.uses_sm_count() => None,
                    Some(facts) => facts.sm_count_for(spec, &trial.config),
                    None => {
                        self.enqueue(id, Stage::AwaitingFacts);
                        return Ok(());
                    }
                };
                (self.layout.slots[home].target.clone(), sm_count, true)
            }
        };
        let baseline = trial.baseline.as_ref().map(|baseline| baseline.config.clone());
        let facts = held.home.and_then(|home| {
            self.facts.get(&(
                self.seats[home].class,
                self.takes_whole(home, held.task.placement.isolation),
            ))
        });
        let granted = sm_count.and(facts.zip(baseline.as_ref()));
        let reference_sms = granted.map_or(sm_count, |(facts, it)| facts.sm_count_for(spec, it));
        let reference_key = ReferenceKey {
            target: target.clone(),
            size: trial.size,
            sm_count: reference_sms,
            baseline,
        };
        let reference = if is_verified_here { self.reference_for(reference_key) } else { None };
        let held = self.tasks.get_mut(&id).ok_or(UNFIT)?;
        (held.sm_count, held.reference, held.stage) = (sm_count, reference, Stage::Building);
        let product = match held.binary.clone() {
            Some(delivered) => Some(Ok(delivered)),
            None => {
                let recipe = spec.recipe(held.point().ok_or(UNFIT)?, Role::Candidate);
                let recipe = visibility.narrow(recipe.map_err(|error| error.to_string())?);
                let key = *held.build.insert(Digest::of(&(&recipe, &target)));
                self.builds.demand(key, Waiter::Task(id), |_| BuildInput::Kernel(recipe, target))
            }
        };
        if let Some(product) = product {
            self.built(id, product);
        }
        Ok(())
    }

    fn prepare_command(&mut self, id: TaskId, spec: &Spec) -> Result<(), String> {
        let held = self.tasks.get_mut(&id).ok_or(UNFIT)?;
        let point = held.point().ok_or(UNFIT)?;
        let Some(step) = spec.build_command(point, "").map_err(|error| error.to_string())? else {
            self.proceed(id);
            return Ok(());
        };
        let key = Digest::of(&step);
        // The directory is only text to the command, so what worked without it works with it.
        let order = |directory: &Path| {
            let placed = spec.build_command(point, &directory.to_string_lossy());
            BuildInput::Step(placed.ok().flatten().unwrap_or(step))
        };
        let product = self.builds.demand(key, Waiter::Task(id), order);
        held.build = Some(key);
        if let Some(product) = product {
            self.built(id, product);
        }
        Ok(())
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
                None => self.outbox.report(report, SignalChance::None, self.now),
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
        match held.fingerprint.filter(|_| held.task.placement.check_duplicates) {
            Some(fingerprint) => {
                held.stage = Stage::Claiming;
                self.outbox.claim(BuiltTrial { task: id, fingerprint, timeline: held.timeline });
            }
            None => self.enqueue(id, Stage::Queued),
        }
    }

    pub(super) fn apply_decisions(&mut self, measure: &[TaskId], forget: &[TaskId]) {
        for &id in forget {
            self.remove(id);
        }
        for &id in measure {
            // It may have been returned to the driver since the question was sent.
            if self.tasks.get(&id).is_some_and(|held| held.stage == Stage::Claiming) {
                self.enqueue(id, Stage::Queued);
            }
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
}

//! What workers and shepherds say.

use std::time::Duration;

use super::admission::Stage;
use super::outbox::SignalChance;
use super::seats::{Cause, ChildState};
use super::{ChildId, Supervisor};
use crate::agent::program_messages::{Done, FromProgramRunner};
use crate::protocol::ToDriver;
use crate::protocol::child::{DeviceFacts, FromWorker};
use crate::task::{Effort, Isolation, Measurement, Outcome, Span, Work};

/// A plain reference may be far slower than the kernels that the spec's timeout is meant for.
const REFERENCE_FACTOR: u32 = 10;
const LEAST_PREPARATION: Duration = Duration::from_secs(120);
/// A shepherd says when its program is overdue, since it knows of suspensions. In case it is stuck
/// itself, it gets twice the timeout and this much more.
const PROGRAM_RUNNER_MARGIN: Duration = Duration::from_secs(120);
/// While draining, trials sent behind one that took longer than this are given back. In seconds.
const NOT_TINY: f64 = 0.05;

impl Supervisor {
    /// How long the seat's first task may go without a sign of life.
    pub(super) fn time_limit(&self, at: usize) -> Option<Duration> {
        let seat = &self.seats[at];
        if let Work::Job(job) = &self.tasks.get(seat.running.front()?)?.task.work {
            return job.timeout;
        }
        let limit = self.subject.spec()?.measuring.timeout;
        let for_preparing = limit.saturating_mul(REFERENCE_FACTOR).max(LEAST_PREPARATION);
        Some(if seat.preparing { for_preparing } else { limit })
    }

    pub(super) fn restart_timeout(&mut self, at: usize) {
        let limit = self.time_limit(at).map(|limit| match self.subject.is_kernels() {
            true => limit,
            false => limit.saturating_mul(2).saturating_add(PROGRAM_RUNNER_MARGIN),
        });
        self.seats[at].deadline = limit.map(|limit| self.now + limit.as_secs_f64());
    }

    pub(super) fn hear_worker(&mut self, child: ChildId, answer: FromWorker) {
        let Some(at) = self.seat_of(child).filter(|&at| !self.seats[at].is_ending()) else {
            return;
        };
        match answer {
            FromWorker::Ready(facts) => self.worker_is_ready(at, facts),
            FromWorker::Unable(why) => self.dismiss(at, Cause::Unable(why)),
            // A neighbour's fault looks to the worker like the reference's.
            FromWorker::BadSpec(_)
                if self.has_server(at)
                    && self.seats[at].is_busy()
                    && self.seats[at].had_company =>
            {
                self.fault(at, Cause::Disturbed);
            }
            FromWorker::BadSpec(why) => {
                self.dismiss(at, Cause::Unneeded);
                self.give_up(ToDriver::BadSpec(why));
            }
            FromWorker::Preparing(preparing) => {
                self.seats[at].preparing = preparing;
                self.restart_timeout(at);
            }
            FromWorker::Alive => self.restart_timeout(at),
            FromWorker::Measured { measurement, transfer, verify, measure, poisoned } => {
                self.has_judged = true;
                let first = self.seats[at].running.front();
                if let Some(held) = first.and_then(|id| self.tasks.get_mut(id)) {
                    let timeline = &mut held.timeline;
                    (timeline.transfer, timeline.verify) = (transfer, verify);
                    timeline.measure = measure;
                }
                if poisoned {
                    self.fault(at, Cause::Failed(Box::new(measurement), SignalChance::None));
                } else {
                    let under_mps = self.seats[at].child.as_ref().is_some_and(|it| it.under_mps);
                    self.answered(at, measurement, under_mps, SignalChance::None);
                }
            }
            FromWorker::Warning(text) => self.warn(text),
        }
    }

    fn worker_is_ready(&mut self, at: usize, facts: DeviceFacts) {
        if self.has_server(at) && !facts.under_mps {
            let why = "the worker did not attach to the MPS server, and would have been \
                       time-sliced; `ktune-slurm doctor` checks MPS";
            return self.dismiss(at, Cause::Unable(why.into()));
        }
        let seat = &mut self.seats[at];
        let Some(child) = &mut seat.child else { return };
        (child.state, child.under_mps) = (ChildState::Ready, facts.under_mps);
        seat.deadline = None;
        if self.facts.insert((seat.class, child.whole), facts).is_none() {
            for id in self.tasks_in_order(|held| held.stage == Stage::AwaitingFacts) {
                if let Some(held) = self.tasks.get(&id) {
                    self.queue.remove(held.order);
                    self.prepare(id);
                }
            }
        }
    }

    pub(super) fn hear_program_runner(&mut self, at: usize, answer: FromProgramRunner) {
        let is_ending = self.seats[at].is_ending();
        match answer {
            FromProgramRunner::Alive | FromProgramRunner::Overdue if is_ending => {}
            FromProgramRunner::Overdue => {
                self.seats[at].deadline = Some(self.now);
                self.expire_seats();
            }
            FromProgramRunner::Warning(_) => {}
            FromProgramRunner::Alive => self.restart_timeout(at),
            FromProgramRunner::Done(done) if is_ending => self.hear_last_words(at, done),
            FromProgramRunner::Done(done) => self.program_is_done(at, done),
        }
    }

    fn program_is_done(&mut self, at: usize, done: Done) {
        if let Some(why) = done.bad_spec {
            self.dismiss(at, Cause::Unneeded);
            return self.give_up(ToDriver::BadSpec(why));
        }
        let first = self.seats[at].running.front();
        let Some(held) = first.and_then(|id| self.tasks.get_mut(id)) else { return };
        held.timeline.measure = done.measurement.samples.iter().sum::<f64>() / 1e3;
        let signal_chance = SignalChance::of_exit(done.may_be_interruption);
        if done.server_faulted {
            return self.fault(at, Cause::Failed(Box::new(done.measurement), signal_chance));
        }
        if done.never_attached {
            self.warn(
                "a program ran in an MPS slot but was never among the server's clients: it does \
                 not use CUDA, or it lost CUDA_MPS_PIPE_DIRECTORY and was time-sliced"
                    .into(),
            );
        }
        let under_mps = self.has_server(at) && !done.never_attached;
        self.answered(at, done.measurement, under_mps, signal_chance);
    }

    /// The answer of a shepherd that was told to end its program.
    fn hear_last_words(&mut self, at: usize, done: Done) {
        if done.server_faulted {
            self.clear_device(at, true);
        }
        let Some(child) = &mut self.seats[at].child else { return };
        match &mut child.state {
            ChildState::Ending(Cause::Failed(failure, _)) if !done.last_output.is_empty() => {
                let message = failure.message.get_or_insert_default();
                *message = format!("{message}\n{}", done.last_output);
            }
            // It had succeeded before the order reached it.
            ChildState::Ending(Cause::Unneeded) if done.measurement.outcome == Outcome::Ok => {
                self.program_is_done(at, done);
            }
            _ => {}
        }
    }

    /// The seat's child has finished its first task, and goes on to the next.
    fn answered(
        &mut self,
        at: usize,
        result: Measurement,
        under_mps: bool,
        signal_chance: SignalChance,
    ) {
        let seconds = self.now - self.seats[at].since;
        self.report_first(at, result, under_mps, signal_chance);
        let seat = &mut self.seats[at];
        seat.pace = Some(seat.pace.map_or(seconds, |pace| 0.75 * pace + 0.25 * seconds));
        seat.false_starts = 0;
        seat.deadline = None;
        if let Some(child) = &mut seat.child {
            child.has_answered = true;
        }
        if seat.is_busy() && !(self.draining && seconds > NOT_TINY) {
            self.begin_first(at);
        } else if seat.is_busy() || seat.retired {
            self.dismiss(at, Cause::Unneeded);
        }
    }

    pub(super) fn report_first(
        &mut self,
        at: usize,
        measurement: Measurement,
        under_mps: bool,
        signal_chance: SignalChance,
    ) {
        let sharing = self.sharing_in(at, under_mps);
        let seat = &mut self.seats[at];
        let Some(id) = seat.running.pop_front() else { return };
        let claims = std::mem::take(&mut seat.claims);
        let Some(held) = self.tasks.get_mut(&id) else { return };
        if claims.len() > 1 {
            let slots = claims.iter().flat_map(|&device| &self.devices[device].slots);
            held.other_slots = slots.filter(|&&it| it != at).map(|&it| it as u32).collect();
        }
        // Answers that arrive together would otherwise seem to have taken no time.
        let parts = held.timeline.transfer + held.timeline.verify + held.timeline.measure;
        let seconds = parts.max(self.now - seat.since);
        held.timeline.run = Some(Span { lane: at as u32, start: seat.since, seconds });
        // Only times taken under the same conditions are a fair mark to beat.
        let is_usual = held.task.placement.isolation == Isolation::Shared && !held.quarantined;
        if let (Some(trial), Some(time), Outcome::Ok, true) =
            (held.trial(), measurement.time, measurement.outcome, is_usual)
            && matches!(trial.effort, Effort::Screen { may_cut_short: true, .. })
        {
            let best = self
                .best_times
                .entry((trial.size, seat.class, measurement.baseline.clone()))
                .or_insert(time);
            *best = best.min(time);
        }
        self.conclude(id, measurement, Some((at, sharing)), signal_chance);
    }
}

//! The ways in which a task leaves the supervisor.

use super::Supervisor;
use super::admission::{Stage, TaskState};
use super::builds::Waiter;
use super::outbox::SignalChance;
use crate::protocol::ToDriver;
use crate::task::{Measurement, Outcome, Report, Sharing, TaskId};

impl Supervisor {
    pub(super) fn give_back(&mut self, id: TaskId) {
        if self.remove(id).is_some() {
            self.outbox.give_back(id);
        }
    }

    pub(super) fn refuse(&mut self, id: TaskId, message: String) {
        let failure = Measurement::lasting_failure(Outcome::LaunchFailed, message);
        self.conclude(id, failure, None, SignalChance::None);
    }

    /// Reports the task, unless it failed in a way that the agent's own signal explains.
    pub(super) fn conclude(
        &mut self,
        id: TaskId,
        measurement: Measurement,
        seat: Option<(usize, Sharing)>,
        signal_chance: SignalChance,
    ) {
        let failed = measurement.outcome != Outcome::Ok;
        if failed && self.notice.is_some_and(|notice| signal_chance.is_explained_by(notice)) {
            return self.give_back(id);
        }
        if let Some(report) = self.release(id, measurement, seat) {
            self.outbox.report(
                report,
                if failed { signal_chance } else { SignalChance::None },
                self.now,
            );
        }
    }

    pub(super) fn release(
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
            other_slots: held.other_slots,
            binary: None,
        })
    }

    pub(super) fn remove(&mut self, id: TaskId) -> Option<TaskState> {
        let held = self.tasks.remove(&id)?;
        if matches!(held.stage, Stage::Queued | Stage::AwaitingFacts) {
            self.queue.remove(held.order);
        }
        if let Some(key) = held.build {
            self.builds.release(key, Waiter::Task(id));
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

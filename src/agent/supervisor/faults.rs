//! Crashes, hangs and spoilt devices, and who is to blame for them.

use super::admission::Stage;
use super::outbox::SignalChance;
use super::seats::{Cause, Child, ChildState, Health, START_LIMIT};
use super::{Action, ChildExit, Supervisor};
use crate::protocol::ToDriver;
use crate::task::{Measurement, Outcome};

/// A slot is lost after so many children in a row have failed to start.
const FALSE_STARTS: u32 = 3;
/// Seconds before the next start, for each one that failed.
const REST: f64 = 0.2;

impl Supervisor {
    pub(super) fn expire_seats(&mut self) {
        for at in 0..self.seats.len() {
            let seat = &mut self.seats[at];
            if seat.deadline.take_if(|time| *time <= self.now).is_none() || seat.child.is_none() {
                continue;
            }
            let Some(limit) = self.time_limit(at).map(humantime::format_duration) else {
                let why = format!("the worker had not opened its device after {START_LIMIT} s");
                self.dismiss(at, Cause::Unable(why));
                continue;
            };
            let message = format!("it had not finished after {limit}");
            if self.seats[at].preparing {
                self.fault(at, Cause::Unprepared(message));
                continue;
            }
            let failure = Box::new(Measurement::failure(Outcome::TimedOut, message));
            // The neighbours of a hung trial were timed beside it, whereas those of a job only
            // need to get their work done.
            match self.subject.spec() {
                Some(_) => self.fault(at, Cause::Failed(failure, SignalChance::None)),
                None => self.dismiss(at, Cause::Failed(failure, SignalChance::None)),
            }
        }
    }

    /// Ends the seat's child. Under MPS, one client's fault spoils them all, so the rest go too.
    pub(super) fn fault(&mut self, at: usize, cause: Cause) {
        self.dismiss(at, cause);
        // The fault explains why a neighbour's worker could not start just now.
        for slot in self.device_of(at).map(|device| device.slots.clone()).unwrap_or_default() {
            self.seats[slot].false_starts = 0;
        }
        // Workers prove that the server has recovered by attaching to it; a job cannot.
        self.clear_device(at, !self.subject.is_kernels());
    }

    pub(super) fn clear_device(&mut self, at: usize, restart: bool) {
        let device = self.seats[at].device.map(|device| &mut self.devices[device]);
        let Some(device) = device.filter(|device| device.has_server) else { return };
        device.health = match device.health {
            Health::Sound => Health::Clearing { restart },
            Health::Clearing { restart: earlier } => {
                Health::Clearing { restart: restart || earlier }
            }
            Health::Restarting => Health::Restarting,
        };
        for slot in device.slots.clone() {
            if self.subject.is_kernels() || self.seats[slot].is_busy() {
                self.dismiss(slot, Cause::Disturbed);
            }
        }
    }

    pub(super) fn recover_devices(&mut self) {
        for device in &mut self.devices {
            let Health::Clearing { restart } = device.health else { continue };
            if device.slots.iter().any(|&slot| self.seats[slot].is_ending()) {
                continue;
            }
            device.health = Health::Sound;
            if let Some(gpu) = device.gpu.filter(|_| restart) {
                device.health = Health::Restarting;
                self.actions.push(Action::RestartServer(gpu));
            }
        }
    }

    pub(super) fn server_died(&mut self, gpu: usize) {
        let Some(device) = self.devices.iter_mut().find(|it| it.gpu == Some(gpu)) else { return };
        device.deaths += 1;
        let (slots, keeps_dying) = (device.slots.clone(), device.deaths >= FALSE_STARTS);
        self.clear_device(slots[0], !keeps_dying);
        if keeps_dying {
            self.lose(&slots, format!("its MPS daemon has died {FALSE_STARTS} times"));
        }
    }

    pub(super) fn server_restarted(&mut self, gpu: usize, result: Result<(), String>) {
        let Some(device) = self.devices.iter_mut().find(|it| it.gpu == Some(gpu)) else { return };
        device.health = Health::Sound;
        if let Err(why) = result {
            let slots = device.slots.clone();
            self.lose(&slots, format!("its MPS server could not be restarted: {why}"));
        }
    }

    fn lose(&mut self, slots: &[usize], reason: String) {
        let slots = slots.iter().filter(|&&slot| !self.seats[slot].retired);
        let slots: Vec<_> = slots.map(|&slot| slot as u32).collect();
        if !slots.is_empty() {
            self.send(ToDriver::SlotsLost { slots: slots.clone(), reason });
            self.retire(&slots);
        }
    }

    /// The seat's child is gone, whether or not it was told to go.
    pub(super) fn vacate_seat(&mut self, at: usize, child_exit: &ChildExit) {
        let Some(Child { state, under_mps, has_answered, .. }) = self.seats[at].child.take() else {
            return;
        };
        self.seats[at].deadline = None;
        let cause = match state {
            ChildState::Ending(cause) => cause,
            _ => self.explain_death(at, child_exit, has_answered),
        };
        if child_exit.spoilt_server {
            self.clear_device(at, true);
        }
        let is_cleared = self.device_of(at).is_some_and(|device| device.health != Health::Sound);
        let may_be_innocent = is_cleared && self.seats[at].had_company;
        match cause {
            Cause::Unneeded => {}
            Cause::Disturbed => self.quarantine_first(at),
            Cause::Failed(..) | Cause::Unprepared(_) if may_be_innocent => {
                self.quarantine_first(at);
            }
            Cause::Failed(failure, signal_chance) => {
                self.seats[at].false_starts = 0;
                let under_mps = under_mps || self.has_server(at);
                self.report_first(at, *failure, under_mps, signal_chance);
            }
            Cause::Unprepared(why) => self.preparation_failed(at, &why, under_mps),
            Cause::Unable(why) => self.false_start(at, why),
        }
        self.seats[at].claims.clear();
        while let Some(id) = self.seats[at].running.pop_front() {
            self.enqueue(id, Stage::Queued);
        }
    }

    fn explain_death(&mut self, at: usize, child_exit: &ChildExit, has_answered: bool) -> Cause {
        let is_worker = self.subject.is_kernels();
        let message = child_exit.describe(if is_worker { "the worker" } else { "its supervisor" });
        let first = self.seats[at].running.front().and_then(|id| self.tasks.get_mut(id));
        let Some(held) = first.filter(|_| child_exit.exit.is_ok()) else {
            return Cause::Unable(message);
        };
        let is_interrupted = child_exit.may_be_interruption();
        let preparing = self.seats[at].preparing;
        // An earlier kernel may have damaged the worker's memory, so only a death in a new worker,
        // or a second one, is held against a configuration.
        let cause = if is_worker && !held.retried && (has_answered || preparing) {
            held.retried = true;
            Cause::Unneeded
        } else if preparing && !is_interrupted {
            Cause::Unprepared(message)
        } else {
            let is_lasting = child_exit.exit.as_ref().is_ok_and(|exit| exit.is_program_fault());
            let failure = Box::new(Measurement {
                is_lasting,
                ..Measurement::failure(Outcome::Crashed, message)
            });
            let signal_chance =
                if is_interrupted { SignalChance::Strong } else { SignalChance::None };
            Cause::Failed(failure, signal_chance)
        };
        self.clear_device(at, !is_worker);
        cause
    }

    fn quarantine_first(&mut self, at: usize) {
        if let Some(held) = self.seats[at].running.front().and_then(|id| self.tasks.get_mut(id)) {
            held.quarantined = true;
        }
    }

    fn preparation_failed(&mut self, at: usize, why: &str, under_mps: bool) {
        let message = format!("while filling the arguments and running the reference, {why}");
        if self.has_judged {
            // It worked for others, so this configuration's arguments made the difference.
            let failure = Measurement::failure(Outcome::LaunchFailed, message);
            self.report_first(at, failure, under_mps, SignalChance::None);
        } else {
            self.give_up(ToDriver::BadSpec(message));
        }
    }

    fn false_start(&mut self, at: usize, why: String) {
        tracing::debug!("slot {at}: {why}");
        let seat = &mut self.seats[at];
        seat.false_starts += 1;
        if self.draining {
            return;
        }
        if seat.false_starts < FALSE_STARTS {
            seat.deadline = Some(self.now + REST * f64::from(seat.false_starts));
            if seat.false_starts == FALSE_STARTS - 1 {
                self.clear_device(at, true);
            }
        } else if at < self.layout.slots.len() {
            self.lose(&[at], why);
        } else {
            self.give_up(ToDriver::Unable(why));
        }
    }
}

//! Saves a trial from being measured, where one with an identical binary and launch has been.
//!
//! In a run of several nodes the driver is asked first. What it leaves to this node may still
//! borrow here: a wrong output, for one, which never crosses to another node.

use super::Supervisor;
use super::admission::Stage;
use super::outbox::SignalChance;
use crate::spec::Digest;
use crate::task::{BuiltTrial, Effort, Measurement, Memo, Outcome, Report, Sharing, TaskId};

pub const REMEMBERED: usize = 16_384;

/// A trial's fingerprint and the class of its slots.
pub type Identity = (Digest, usize);
pub type Duplicates = Memo<Identity, CachedResult, TaskId>;

#[derive(Clone)]
pub struct CachedResult {
    measurement: Measurement,
    slot: usize,
    sharing: Sharing,
}

impl Supervisor {
    pub(super) fn claim_or_borrow(&mut self, id: TaskId) {
        let Some(held) = self.tasks.get_mut(&id) else { return };
        match held.fingerprint.filter(|_| held.task.placement.must_claim) {
            Some(fingerprint) => {
                held.stage = Stage::Claiming;
                self.outbox.claim(BuiltTrial { task: id, fingerprint, timeline: held.timeline });
            }
            None => self.borrow_or_enqueue(id),
        }
    }

    /// A task that was given back meanwhile is no longer here.
    pub(super) fn obey_rulings(&mut self, measure: &[TaskId], forget: &[TaskId]) {
        let is_claiming = |this: &Self, id: &TaskId| {
            this.tasks.get(id).is_some_and(|held| held.stage == Stage::Claiming)
        };
        for id in forget {
            if is_claiming(self, id) {
                self.remove(*id);
            }
        }
        for id in measure {
            if is_claiming(self, id) {
                self.borrow_or_enqueue(*id);
            }
        }
    }

    pub(super) fn doubt(&mut self, slots: &[u32]) {
        for (slot, seat) in (0..).zip(&mut self.seats) {
            seat.doubted = slots.contains(&slot);
        }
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
        let cached_result = self.duplicates.cached_result(&identity).filter(|cached_result| {
            let source_slot = &self.seats[cached_result.slot];
            need.admits(cached_result.slot)
                && !(source_slot.retired || source_slot.doubted)
                && (may_be_short || !cached_result.measurement.cut_short)
        });
        if let Some(CachedResult { measurement, slot, sharing }) = cached_result.cloned() {
            if let Some(report) = self.release(id, measurement, Some((slot, sharing))) {
                self.outbox.report(
                    Report { borrowed: true, ..report },
                    SignalChance::None,
                    self.now,
                );
            }
            return;
        }
        let Some(held) = self.tasks.get_mut(&id) else { return };
        held.stage = Stage::Following;
        if self.duplicates.lead(identity) {
            held.leads = Some(identity);
            self.enqueue(id, Stage::Queued);
        } else {
            self.duplicates.follow(identity, id);
        }
    }

    /// Other failures may be the device's or the moment's, and so are not lent.
    pub(super) fn offer_cached_result(
        &mut self,
        identity: Identity,
        measurement: &Measurement,
        (slot, sharing): (usize, Sharing),
    ) {
        if matches!(measurement.outcome, Outcome::Ok | Outcome::WrongOutput) {
            self.duplicates.remember(
                identity,
                CachedResult { measurement: measurement.clone(), slot, sharing },
            );
        }
    }

    /// Its leader has gone. Each borrows what that left, or else the first leads in its place.
    pub(super) fn release_followers(&mut self, identity: &Identity) {
        for follower in self.duplicates.take_followers(identity) {
            match self.tasks.get(&follower).filter(|other| other.stage == Stage::Following) {
                // Each would otherwise lead in turn and be given back, ever deeper in the stack.
                Some(other) if self.draining || !self.has_seats_for(other) => {
                    self.give_back(follower);
                }
                Some(_) => self.borrow_or_enqueue(follower),
                None => {}
            }
        }
    }
}

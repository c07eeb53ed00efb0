//! Gathers reports into batches, and keeps failures back until it is clear whose they are.

use std::mem;

use super::{Action, Notice};
use crate::protocol::ToDriver;
use crate::task::{BuiltTrial, Report, TaskId};

/// Seconds between batches while results come faster than that.
const BATCH: f64 = 0.002;
/// The most warnings that one node sends.
const WARNINGS: usize = 50;

/// How likely a failure is to be the work of a signal meant for the whole Slurm step. Such a
/// signal reaches the processes one by one, so a child may die of it before the agent hears it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SignalChance {
    None,
    /// A program may have caught it and then exited in any way.
    Slight,
    /// The child died of one of those signals.
    Strong,
}

impl SignalChance {
    pub fn of_exit(may_be_interruption: bool) -> Self {
        if may_be_interruption { Self::Strong } else { Self::Slight }
    }

    fn seconds_to_wait(self) -> f64 {
        match self {
            Self::None => 0.0,
            Self::Slight => 0.02,
            Self::Strong => 1.0,
        }
    }

    pub fn is_explained_by(self, notice: Notice) -> bool {
        notice == Notice::Terminate || self == Self::Strong
    }
}

#[derive(Default)]
pub struct Outbox {
    claims: Vec<BuiltTrial>,
    reports: Vec<Report>,
    /// With when each is due.
    suspects: Vec<(f64, SignalChance, Report)>,
    returned: Vec<TaskId>,
    next_batch: f64,
    warnings: Vec<String>,
}

impl Outbox {
    pub fn claim(&mut self, claim: BuiltTrial) {
        self.claims.push(claim);
    }

    pub fn report(&mut self, report: Report, signal_chance: SignalChance, now: f64) {
        match signal_chance {
            SignalChance::None => self.reports.push(report),
            _ => self.suspects.push((now + signal_chance.seconds_to_wait(), signal_chance, report)),
        }
    }

    pub fn give_back(&mut self, task: TaskId) {
        self.returned.push(task);
    }

    /// Whether this warning is worth sending.
    pub fn is_news(&mut self, warning: &str) -> bool {
        let is_news =
            self.warnings.len() < WARNINGS && !self.warnings.iter().any(|said| said == warning);
        if is_news {
            self.warnings.push(warning.into());
        }
        is_news
    }

    pub fn return_interrupted(&mut self, notice: Notice) {
        let interrupted = self.suspects.extract_if(.., |(_, how, _)| how.is_explained_by(notice));
        self.returned.extend(interrupted.map(|(.., report)| report.task));
    }

    pub fn flush(&mut self, now: f64, more_is_coming: bool, actions: &mut Vec<Action>) {
        if !self.claims.is_empty() {
            actions.push(Action::Send(ToDriver::BuiltTrials(mem::take(&mut self.claims))));
        }
        let due = self.suspects.extract_if(.., |(time, ..)| *time <= now);
        self.reports.extend(due.map(|(.., report)| report));
        if !self.reports.is_empty() && (!more_is_coming || now >= self.next_batch) {
            self.next_batch = now + BATCH;
            actions.push(Action::Send(ToDriver::Finished(mem::take(&mut self.reports))));
        }
        if !self.returned.is_empty() {
            actions.push(Action::Send(ToDriver::Returned(mem::take(&mut self.returned))));
        }
    }

    pub fn deadline(&self) -> Option<f64> {
        let batch = (!self.reports.is_empty()).then_some(self.next_batch);
        self.suspects.iter().map(|(time, ..)| *time).chain(batch).reduce(f64::min)
    }

    pub fn is_empty(&self) -> bool {
        self.reports.is_empty() && self.suspects.is_empty() && self.returned.is_empty()
    }
}

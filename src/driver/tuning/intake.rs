//! Turns agents' reports into journal entries, and tells each to whoever asked for it.

use super::standings::Standing;
use super::{Aim, Tuning};
use crate::driver::campaign::Order;
use crate::driver::fleet::{DeviceId, Place};
use crate::driver::ledger::Ledger;
use crate::journal::{Entry, Purpose};
use crate::task::{Outcome, Report, Trial, Work};

impl Tuning {
    pub(super) fn take_report(
        &mut self,
        order: &Order,
        report: Report,
        place: &Place<'_>,
        ledger: &mut Ledger,
    ) {
        let (Work::Trial(trial) | Work::Build { trial, .. }) = &order.work else { return };
        let (aim, at) = Aim::of(order);
        let mut entry = ledger.entry(order, report, place);
        entry.parameters = self.problem.parameters_of(&trial.config);
        entry.size.clone_from(&self.problem.sizes[trial.size].label);
        let standing = match aim {
            Aim::Probe => None,
            _ => self.problem.score(trial.size, &trial.config, &mut entry),
        };
        match aim {
            Aim::Search => {
                // What a configuration costs includes its compiling, wherever that was done.
                let own = entry.timeline;
                if let Some(build) = order.build.as_ref().filter(|_| own.compile.is_none()) {
                    (entry.timeline.compile, entry.timeline.cached) = (build.compile, build.cached);
                }
                self.take_result(at, trial, &entry, standing, place.device, ledger);
                entry.timeline = own;
            }
            Aim::Final => {
                entry.purpose = Purpose::Finalist;
                if standing.is_none() {
                    ledger.warn(format!(
                        "{} is out of the finals: measured again, it was {}",
                        self.problem.describe(&trial.config),
                        entry.outcome
                    ));
                }
                if let Some(contest) = &mut self.groups[at].contest {
                    contest.take(trial.config.clone(), standing);
                }
            }
            Aim::Calibration => {
                entry.purpose = Purpose::Calibration;
                let time = entry.time.filter(|_| entry.outcome == Outcome::Ok);
                if let Some(team) = self.team_of(at) {
                    team.calibration.take(place.device, time, ledger.now);
                }
            }
            Aim::Probe => {
                entry.purpose = Purpose::Build;
                self.sanity.probed(entry.outcome);
            }
        }
        ledger.record(entry);
    }

    fn take_result(
        &mut self,
        at: usize,
        trial: &Trial,
        entry: &Entry,
        standing: Option<Standing>,
        device: Option<DeviceId>,
        ledger: &mut Ledger,
    ) {
        let cost = standing.as_ref().map(Standing::cost);
        let siblings = self.groups.iter_mut().enumerate().filter(|(other, _)| *other != at);
        siblings.for_each(|(_, sibling)| sibling.hint(at, &trial.config, cost));
        if self.groups[at].take(&trial.config, entry, standing, device) {
            self.update_best(ledger);
        }
        let is_over = self.groups[at].is_searched(self.urgency);
        let space = self.problem.sizes[trial.size].space.as_ref();
        self.sanity.observe(entry, is_over, self.settings.probe_builds.then_some((trial, space)));
    }
}

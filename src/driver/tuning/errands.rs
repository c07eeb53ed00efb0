//! The measurements that must be made on one particular device: calibrations and finals.

use super::group::Group;
use super::{Aim, Tuning, compromise};
use crate::driver::campaign::{Errand, Order, Urgency};
use crate::driver::fleet::{DeviceId, Fleet};
use crate::driver::ledger::Ledger;
use crate::spec::Config;
use crate::task::{Effort, Solitude, Trial, Work};

fn errand(
    device: DeviceId,
    tag: usize,
    config: Config,
    group: &Group,
    solitude: Solitude,
) -> Errand {
    let baseline = group.consensus.baseline_for(&config);
    let trial = Trial { number: 0, config, size: group.size, effort: Effort::Careful, baseline };
    Errand { device, order: Order { solitude, ..Order::new(Work::Trial(trial), tag) } }
}

impl Tuning {
    pub(super) fn calibrate(
        &mut self,
        fleet: &Fleet,
        ledger: &mut Ledger,
        errands: &mut Vec<Errand>,
    ) {
        for (&class, team) in self.teams.iter_mut().filter(|(_, team)| !team.in_finals) {
            let group = &self.groups[team.groups.start];
            let tag = Aim::Calibration.tag(team.groups.start);
            let leader = group.standings.leader();
            for (device, config) in team.calibration.poll(fleet, class, leader, ledger) {
                errands.push(errand(device, tag, config, group, group.quiet_solitude()));
            }
        }
    }

    /// Runs each class's finals, one size after another, on one trusted device.
    pub(super) fn hold_finals(&mut self, fleet: &Fleet, now: f64, errands: &mut Vec<Errand>) {
        let searched_for = *self.finals_began.get_or_insert(now);
        let allowance = match self.urgency {
            Urgency::Hurry => 0.0,
            _ => (0.1 * searched_for / self.problem.sizes.len() as f64).clamp(0.25, 30.0),
        };
        for (&class, team) in &mut self.teams {
            let groups = &mut self.groups[team.groups.clone()];
            if !std::mem::replace(&mut team.in_finals, true) {
                let guests = compromise::candidates(groups, &self.problem);
                for group in groups.iter_mut() {
                    group.open_finals(&guests, &team.calibration, &self.problem, &self.settings);
                }
            }
            let venue = groups.iter().find_map(|group| group.contest.as_ref()?.venue());
            let judge = team.calibration.judge(fleet, class, venue);
            let venue = judge.map(|judge| fleet.describe(judge));
            for (at, group) in team.groups.clone().zip(groups) {
                let solitude = group.final_solitude(&self.settings);
                let Some(contest) = group.contest.as_mut() else { continue };
                let round = contest.poll(venue.as_deref(), now, allowance);
                if judge.is_none() && group.is_abandoned {
                    contest.abandon();
                }
                let is_over = contest.is_over();
                for config in round {
                    let tag = Aim::Final.tag(at);
                    errands.extend(judge.map(|judge| errand(judge, tag, config, group, solitude)));
                }
                if !is_over {
                    break;
                }
            }
        }
    }
}

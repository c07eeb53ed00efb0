//! A tuning run: one search for each class of device and problem size, and then their finals.
//!
//! Each search is a `group`, which keeps its best in `standings`; `intake` brings it its results.
//! `errands` are for one device: `calibration`, and the finals, whose `contest` compares `rounds`
//! and leads to a `verdict` and a `compromise` between sizes. `past` recalls an earlier invocation's
//! doubts, and `sanity` ends a run in which nothing compiles. With no reference, the `consensus`
//! judges outputs. `devices` matches the journal's searches with the devices that join, and
//! `restoring` resumes each.

mod calibration;
mod compromise;
mod consensus;
mod contest;
mod devices;
mod errands;
mod forecast;
mod group;
mod intake;
mod past;
mod problem;
mod restoring;
mod rounds;
mod sanity;
mod standings;
mod verdict;
mod vote;

use std::collections::BTreeMap;

use super::campaign::{Campaign, Errand, Offer, Opening, Order, Outlook, Status, Urgency};
use super::cost::Cost;
use super::fleet::{ClassId, DeviceId, Fleet, Lane, Place};
use super::history::Timing;
use super::ledger::Ledger;
use crate::journal::{Entry, Purpose, Record};
use crate::search::Prior;
use crate::task::{DeviceClass, Measurement, Outcome, Report, TaskId};
use calibration::Calibration;
use contest::Contest;
use group::Group;
use past::Past;
pub use problem::{Problem, Size, TuningSettings, UsesCores};
use sanity::Sanity;

/// The doubt on a time that was taken under other sharing, or on other cores, than its search's.
const OTHER_CONDITIONS: &str = "other_conditions";

/// What an order is for. With its group, it travels as the order's tag.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Aim {
    Search,
    Final,
    Calibration,
    Probe,
    /// Compares a result that is held with the baseline.
    Check,
    Vote,
}

impl Aim {
    const ALL: [Self; 6] =
        [Self::Search, Self::Final, Self::Calibration, Self::Probe, Self::Check, Self::Vote];

    fn tag(self, group: usize) -> usize {
        group * Self::ALL.len() + self as usize
    }

    fn of(order: &Order) -> (Self, usize) {
        (Self::ALL[order.tag % Self::ALL.len()], order.tag / Self::ALL.len())
    }
}

/// The searches of one class of device.
struct Team {
    /// One for each size.
    groups: std::ops::Range<usize>,
    calibration: Calibration,
    /// The size whose turn it is.
    turn: usize,
    /// The most that it has had.
    slots: u32,
    in_finals: bool,
}

pub struct Tuning {
    problem: Problem,
    settings: TuningSettings,
    prior: Option<Prior>,
    history: Vec<Timing>,
    /// Also for classes that only the journal knows; they sleep until such a device joins.
    groups: Vec<Group>,
    pasts: BTreeMap<DeviceClass, Past>,
    /// For each model of device, the first group of its latest search in the journal.
    last_restored: BTreeMap<String, usize>,
    teams: BTreeMap<ClassId, Team>,
    sanity: Sanity,
    urgency: Urgency,
    /// This invocation has handed out a trial. A finished run that is started again has none, and
    /// so calibrates nothing.
    has_searched: bool,
    finals_began: Option<f64>,
    broken: Option<String>,
}

impl Tuning {
    pub fn new(
        problem: Problem,
        settings: TuningSettings,
        prior: Option<Prior>,
        history: Vec<Timing>,
    ) -> Self {
        Self {
            problem,
            settings,
            prior,
            history,
            groups: Vec::new(),
            pasts: BTreeMap::new(),
            last_restored: BTreeMap::new(),
            teams: BTreeMap::new(),
            sanity: Sanity::default(),
            urgency: Urgency::None,
            has_searched: false,
            finals_began: None,
            broken: None,
        }
    }

    /// Takes in an earlier invocation's result. Returns whether it is part of this run.
    pub fn restore(&mut self, entry: Entry) -> bool {
        if entry.purpose == Purpose::Calibration {
            self.pasts.entry(entry.class.clone()).or_default().replay(&entry);
        }
        if !matches!(entry.purpose, Purpose::Task | Purpose::Finalist | Purpose::Attempt) {
            return true;
        }
        let Some((size, config)) = self.problem.locate(&entry) else { return false };
        if !self.settings.is_untimed && entry.doubts.iter().any(|doubt| doubt == OTHER_CONDITIONS) {
            return false;
        }
        let ran_out_early = match (entry.timeline.run, entry.timeline.compile) {
            (Some(run), _) => run.seconds < 0.9 * self.settings.timeout,
            (None, compile) => {
                compile.is_some_and(|c| c.seconds < 0.9 * self.settings.compile_timeout)
            }
        };
        if entry.outcome == Outcome::TimedOut && ran_out_early {
            return true;
        }
        let Ok(first) = self.groups_of(&entry.class, entry.cores) else { return true };
        self.last_restored.insert(entry.class.model.clone(), first);
        self.sanity.restore(entry.outcome);
        let device = self.pasts.entry(entry.class.clone()).or_default().device_of(&entry);
        self.groups[first + size].restore(config, entry, device, &self.problem, &self.settings);
        true
    }

    fn active(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| group.is_active)
    }

    /// The search whose winner `--json` shows: the first size on the commonest device.
    fn principal(&self) -> Option<&Group> {
        let rank = |team: &&Team| (team.slots, &self.groups[team.groups.start].class);
        self.teams.values().max_by_key(rank).map(|team| &self.groups[team.groups.start])
    }

    fn update_best(&self, ledger: &mut Ledger) {
        let leader = self.principal().and_then(|group| group.standings.leader());
        ledger.tally.best = leader.map(|standing| standing.as_best(&self.problem));
    }

    fn team_of(&mut self, group: usize) -> Option<&mut Team> {
        self.teams.values_mut().find(|team| team.groups.contains(&group))
    }

    fn searches_are_over(&self) -> bool {
        !self.teams.is_empty() && self.active().all(|group| group.is_searched(self.urgency))
    }
}

impl Campaign for Tuning {
    fn fleet_changed(&mut self, fleet: &Fleet, ledger: &mut Ledger) {
        for (id, class) in fleet.classes() {
            let suits = class.is_gpu || !self.settings.prefers_gpus || fleet.lacks_gpus();
            if !self.teams.contains_key(&id) && class.slots > 0 && suits {
                self.broken =
                    self.form_team(id, fleet, ledger).err().map(|error| error.to_string());
            }
            let Some(team) = self.teams.get_mut(&id) else { continue };
            team.slots = team.slots.max(class.slots);
            team.calibration.fleet_changed();
            let width = ((class.slots + class.compilers) as usize).div_ceil(team.groups.len());
            self.groups[team.groups.clone()].iter_mut().for_each(|group| group.set_width(width));
        }
        self.update_best(ledger);
    }

    fn uses(&self, lane: Lane) -> bool {
        matches!(lane, Lane::Slots(_))
    }

    fn next(&mut self, opening: &Opening<'_>, _fleet: &Fleet) -> Offer {
        let Lane::Slots(class) = opening.lane else { return Offer::Nothing };
        let Some(team) = self.teams.get_mut(&class) else { return Offer::Nothing };
        // Results that are already measured still need their checks when the time is up.
        let mut groups = self.groups[team.groups.clone()].iter_mut();
        if self.urgency < Urgency::Hurry
            && let Some(check) = groups.find_map(|group| group.checks.take(opening, |_| true))
        {
            return Offer::Order(check);
        }
        if self.urgency != Urgency::None {
            return Offer::Nothing;
        }
        if self.sanity.is_probing() {
            let probe = self.sanity.next_probe(opening, Aim::Probe.tag(team.groups.start));
            return probe.map_or(Offer::Nothing, Offer::Order);
        }
        let mut offer = Offer::Nothing;
        for _ in team.groups.clone() {
            let at = team.groups.start + team.turn;
            team.turn = (team.turn + 1) % team.groups.len();
            match self.groups[at].next(opening, Aim::Search.tag(at), &self.settings) {
                Offer::Nothing => {}
                Offer::NotHere => offer = Offer::NotHere,
                order => {
                    self.has_searched = true;
                    return order;
                }
            }
        }
        offer
    }

    fn errands(&mut self, fleet: &Fleet, ledger: &mut Ledger) -> Vec<Errand> {
        let mut errands = Vec::new();
        let hurried = self.urgency == Urgency::Hurry;
        if self.has_searched && !hurried {
            self.calibrate(fleet, ledger, &mut errands);
        }
        let calibrated = hurried || self.teams.values().all(|team| team.calibration.is_idle());
        if calibrated && self.searches_are_over() {
            self.hold_finals(fleet, ledger.now, &mut errands);
        }
        errands
    }

    fn take_doubts(&mut self) -> Vec<(DeviceId, bool)> {
        self.teams.values_mut().flat_map(|team| team.calibration.news.drain(..)).collect()
    }

    fn finished(
        &mut self,
        order: &Order,
        report: Report,
        place: &Place<'_>,
        ledger: &mut Ledger,
    ) -> bool {
        self.take_report(order, report, place, ledger)
    }

    fn put_back(&mut self, order: Order) {
        let (aim, at) = Aim::of(&order);
        match aim {
            Aim::Search => self.groups[at].put_back(order),
            Aim::Probe => self.sanity.put_back(order),
            Aim::Check | Aim::Vote => self.groups[at].checks.push(order),
            Aim::Final => self.groups[at].contest.iter_mut().for_each(Contest::missed),
            Aim::Calibration => self.team_of(at).into_iter().for_each(|t| t.calibration.missed()),
        }
    }

    fn reopen(&mut self, order: Order, failure: Outcome, ledger: &mut Ledger) {
        if let (Aim::Search, at) = Aim::of(&order) {
            ledger.uncount(failure);
            // This entry makes a resumed run try it again too.
            let why = Measurement::failure(failure, "its device may have caused the failure");
            let class = &self.groups[at].class;
            let place = Place { agent: past::DEPARTED, node: "", gpu: None, class, device: None };
            let entry =
                self.entry(&order, Report::bare(TaskId(0), why, class.sharing), &place, ledger);
            ledger.record(Entry { purpose: Purpose::Attempt, ..entry });
            self.groups[at].reopen(order);
            self.team_of(at).into_iter().for_each(|team| team.in_finals = false);
        }
    }

    fn wrap_up(&mut self, urgency: Urgency) {
        self.urgency = urgency;
    }

    fn give_up(&mut self, _ledger: &mut Ledger) -> Option<String> {
        let mut models: Vec<String> = Vec::new();
        for group in self.groups.iter_mut().filter(|group| group.is_active) {
            let in_search = !group.is_searched(self.urgency);
            group.is_abandoned |= in_search;
            if in_search || group.contest.as_mut().is_some_and(Contest::abandon) {
                models.push(group.class.model.clone());
            }
        }
        models.dedup();
        let models = Some(models.join(" and ")).filter(|models| !models.is_empty())?;
        Some(format!("the search on {models} is incomplete, since no such device is left"))
    }

    fn status(&self) -> Status {
        let disagreement = || self.active().find_map(|group| group.consensus.failure());
        if let Some(why) =
            self.broken.clone().or_else(|| self.sanity.verdict()).or_else(disagreement)
        {
            return Status::Hopeless(why);
        }
        let judged = self.teams.values().all(|team| team.in_finals)
            && self.active().all(|group| group.contest.as_ref().is_none_or(Contest::is_over));
        if judged && self.searches_are_over() { Status::Done } else { Status::Working }
    }

    fn conclude(&mut self, ledger: &mut Ledger) -> bool {
        let principal = self.principal().map(|group| group.class.clone());
        for team in self.teams.values() {
            let groups = &self.groups[team.groups.clone()];
            for group in groups {
                let verdict = verdict::of(group, &team.calibration, &self.problem, &self.settings);
                if group.size == 0 && principal.as_ref() == Some(&group.class) {
                    ledger.tally.best = verdict::best(&verdict);
                }
                ledger.records.push(Record::Verdict(Box::new(verdict)));
            }
            let compromise = compromise::choose(groups, &self.problem);
            ledger.records.extend(compromise.map(Record::Compromise));
        }
        self.conclude_absent_devices(ledger);
        self.active().any(|group| !group.is_searched(Urgency::None))
    }

    fn outlook(&self) -> Outlook {
        let started = !self.teams.is_empty();
        let remaining = |sum: Cost, group: &Group| Some(sum + group.remaining_cost()?);
        Outlook {
            total: self.active().map(Group::planned).sum::<Option<u64>>().filter(|_| started),
            remaining: self.active().try_fold(Cost::default(), remaining).filter(|_| started),
            phase: match self.active().any(|group| group.contest.is_some()) {
                true => "timing the finalists",
                _ if self.active().any(|group| group.consensus.is_in_doubt()) => {
                    "comparing outputs"
                }
                false => "searching",
            },
        }
    }

    fn empty_steps(&self) -> u64 {
        self.groups.iter().map(Group::empty_steps).sum()
    }

    fn has_budget(&self) -> bool {
        true
    }

    fn builds_travel(&self) -> bool {
        self.settings.builds_travel
    }

    fn timings(&self) -> Vec<Timing> {
        self.active().flat_map(|group| group.timings(&self.problem)).collect()
    }
}

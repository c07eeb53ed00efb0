//! One search: one problem size on one class of device.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::BuildHasher;

use super::calibration::Calibration;
use super::contest::{Contest, EarlierRound, Entrants};
use super::forecast::{Forecast, LOOKAHEAD};
use super::problem::{Problem, TuningSettings};
use super::standings::{Standing, Standings};
use crate::driver::campaign::{Offer, Opening, Order, Returned, Urgency};
use crate::driver::cost::Cost;
use crate::driver::fleet::{DeviceId, device_name};
use crate::driver::history::Timing;
use crate::driver::ledger::Ledger;
use crate::journal::{Entry, Purpose, Record};
use crate::search::{Prior, Search, SearchError};
use crate::spec::Config;
use crate::task::{DeviceClass, Effort, Outcome, Sharing, Solitude, Timeline, Trial, Work};

/// A search shorter than this is run in the order that it was written.
const SHORTEST_REORDERED: u64 = 32;

/// What the journal holds, until a device of the class joins.
#[derive(Default)]
struct Restored {
    /// Hashes in place of configurations, since a journal may hold millions.
    successes: HashSet<u64>,
    /// A failure may be followed by a result that replaces it.
    failures: BTreeMap<Config, Outcome>,
    /// Those whose figures are different under today's metrics and objective.
    rescored: BTreeMap<Config, Entry>,
}

pub struct Group {
    pub class: DeviceClass,
    pub size: usize,
    pub is_active: bool,
    pub is_abandoned: bool,
    pub standings: Standings,
    /// The result of the spec's default, once it has one; none within for a failure.
    pub default: Option<Option<Standing>>,
    /// Every usable result's cost, where there are several sizes to compromise between.
    pub costs: Option<HashMap<Config, f64>>,
    pub contest: Option<Contest>,
    default_config: Option<Config>,
    search: Search,
    forecast: Forecast,
    width: usize,
    returned: Returned,
    /// They run again, and the search has been told of them already.
    reopened: HashSet<Config>,
    in_flight: u64,
    /// Configurations with a result or on their way to one.
    started: u64,
    best_time: Option<f64>,
    restored: Restored,
    /// Rounds of the finals that the journal holds, if no result came after them.
    earlier_rounds: Vec<EarlierRound>,
}

impl Group {
    pub fn new(
        class: &DeviceClass,
        size: usize,
        problem: &Problem,
        settings: &TuningSettings,
        prior: Option<Prior>,
    ) -> Result<Self, SearchError> {
        let space = &problem.sizes[size].space;
        Ok(Self {
            class: class.clone(),
            size,
            is_active: false,
            is_abandoned: false,
            standings: Standings::default(),
            default: None,
            costs: (problem.sizes.len() > 1).then(HashMap::new),
            contest: None,
            default_config: settings.default.clone().filter(|config| space.contains(config)),
            search: Search::new(space.clone(), &settings.strategy, &problem.objectives, prior)?,
            forecast: Forecast::new(space),
            width: 1,
            returned: Returned::default(),
            reopened: HashSet::new(),
            in_flight: 0,
            started: 0,
            best_time: None,
            restored: Restored::default(),
            earlier_rounds: Vec::new(),
        })
    }

    pub fn restore(
        &mut self,
        config: Config,
        mut entry: Entry,
        device: DeviceId,
        problem: &Problem,
    ) {
        let figures = |entry: &Entry| (entry.outcome, entry.objective, entry.metrics.clone());
        let before = figures(&entry);
        let standing = problem.score(self.size, &config, &mut entry);
        if entry.purpose == Purpose::Finalist {
            let venue = device_name(&entry.node, entry.gpu.as_deref());
            return self.earlier_rounds.push(EarlierRound { venue, config, result: standing });
        }
        // A borrowed result may have no timeline either, but it has its moment.
        let only_restates = entry.timeline == Timeline::default() && entry.at == 0.0;
        if !only_restates {
            self.earlier_rounds.clear();
            self.search.took(&config, Cost::of(&entry.timeline).total());
            let (compile, run) = lessons(&entry);
            self.forecast.learn(&config, compile, run);
        }
        let hash = self.restored.successes.hasher().hash_one(&config);
        match &standing {
            _ if self.restored.successes.contains(&hash) => {}
            Some(standing) => {
                self.restored.failures.remove(&config);
                self.restored.successes.insert(hash);
                self.search.restore(config.clone(), Some(&standing.costs));
                self.rank(&config, Some(standing), Some(device));
            }
            None => drop(self.restored.failures.insert(config.clone(), entry.outcome)),
        }
        if figures(&entry) == before {
            self.restored.rescored.remove(&config);
        } else {
            let restated = Entry { timeline: Timeline::default(), at: 0.0, ..entry };
            self.restored.rescored.insert(config, restated);
        }
    }

    pub fn activate(&mut self, problem: &Problem, history: &[Timing], ledger: &mut Ledger) {
        self.is_active = true;
        let restored = std::mem::take(&mut self.restored);
        self.started = (restored.successes.len() + restored.failures.len()) as u64;
        ledger.reuse(Outcome::Ok, restored.successes.len() as u64);
        for (config, outcome) in restored.failures {
            ledger.reuse(outcome, 1);
            self.rank(&config, None, None);
            self.search.restore(config, None);
        }
        let rescored = restored.rescored.into_values();
        ledger.records.extend(rescored.map(|entry| Record::Result(Box::new(entry))));
        let label = &problem.sizes[self.size].label;
        for timing in history {
            // Compile times carry over between devices and sizes; run times do not.
            let is_alike = timing.model == self.class.model && timing.subject == *label;
            if let Some(config) = problem.config_of(&timing.parameters) {
                self.forecast.learn(&config, timing.compile, timing.run.filter(|_| is_alike));
            }
        }
    }

    pub fn set_width(&mut self, width: usize) {
        self.width = width.max(1);
        self.search.set_width(self.width);
    }

    pub fn next(&mut self, opening: &Opening<'_>, tag: usize, settings: &TuningSettings) -> Offer {
        if self.is_abandoned {
            return Offer::Nothing;
        }
        match self.returned.take(opening, |_| true).or_else(|| self.new_order(tag, settings)) {
            Some(order) => {
                self.in_flight += 1;
                Offer::Order(order)
            }
            None if self.returned.is_empty() => Offer::Nothing,
            None => Offer::NotHere,
        }
    }

    fn new_order(&mut self, tag: usize, settings: &TuningSettings) -> Option<Order> {
        let left = self.search.planned().map(|planned| planned.saturating_sub(self.started));
        if settings.longest_first
            && left.is_some_and(|left| (SHORTEST_REORDERED..=LOOKAHEAD).contains(&left))
            && self.width > 1
            && self.forecast.queued() == 0
            && !self.search.is_adaptive()
        {
            self.forecast.enqueue(std::iter::from_fn(|| self.search.ask()).collect());
        }
        let config = self.forecast.pop().or_else(|| self.search.ask())?;
        let predicted = self.forecast.predict(&config).map(Cost::total);
        let effort = match settings.careful {
            true => Effort::Careful,
            false => Effort::Screen {
                // Neighbours make a good configuration look hopeless.
                may_cut_short: settings.follows_time && self.class.sharing == Sharing::Alone,
                best_time: self.best_time,
            },
        };
        let trial = Trial { number: self.started, config, size: self.size, effort, baseline: None };
        self.started += 1;
        Some(Order { predicted, ..Order::new(Work::Trial(trial), tag) })
    }

    /// Returns whether it takes the lead.
    pub fn take(
        &mut self,
        config: &Config,
        entry: &Entry,
        standing: Option<Standing>,
        device: Option<DeviceId>,
    ) -> bool {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.earlier_rounds.clear();
        if !self.reopened.remove(config) {
            self.search.tell(config, standing.as_ref().map(|standing| standing.costs.as_slice()));
        }
        let (spent, (compile, run)) = (Cost::of(&entry.timeline), lessons(entry));
        self.search.took(config, spent.total());
        self.forecast.observe(config, spent, compile, run);
        self.rank(config, standing.as_ref(), device)
    }

    fn rank(
        &mut self,
        config: &Config,
        standing: Option<&Standing>,
        device: Option<DeviceId>,
    ) -> bool {
        if self.default_config.as_ref() == Some(config) {
            self.default = Some(standing.cloned());
        }
        let Some(standing) = standing else { return false };
        if let Some(time) = standing.time {
            self.best_time = Some(self.best_time.map_or(time, |best| best.min(time)));
        }
        if let Some(costs) = &mut self.costs {
            costs.insert(config.clone(), standing.cost());
        }
        self.standings.add(standing, device)
    }

    pub fn hint(&mut self, sibling: usize, config: &Config, cost: Option<f64>) {
        if self.is_active {
            self.search.hint_from(sibling, config, cost);
        }
    }

    pub fn put_back(&mut self, order: Order) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.returned.push(order);
    }

    pub fn reopen(&mut self, order: Order) {
        if let Work::Trial(trial) = &order.work {
            self.reopened.insert(trial.config.clone());
        }
        self.returned.push(order);
    }

    pub fn is_searched(&self, urgency: Urgency) -> bool {
        let is_exhausted = || {
            self.returned.is_empty()
                && self.forecast.queued() == 0
                && self.search.stopped().is_some()
        };
        match urgency {
            Urgency::None => self.in_flight == 0 && (self.is_abandoned || is_exhausted()),
            Urgency::WindDown => self.in_flight == 0,
            Urgency::Hurry => true,
        }
    }

    pub fn empty_steps(&self) -> u64 {
        self.search.empty_steps()
    }

    pub fn why_stopped(&self) -> String {
        match self.search.stopped().filter(|_| self.is_searched(Urgency::None)) {
            Some(stop) if !self.is_abandoned => stop.to_string(),
            _ => "it was stopped early".into(),
        }
    }

    pub fn planned(&self) -> Option<u64> {
        self.search.planned().map(|planned| planned.max(self.started))
    }

    pub fn remaining_cost(&self) -> Option<Cost> {
        let unasked = (self.planned()? - self.started).saturating_sub(self.forecast.queued());
        self.forecast.remaining(unasked + self.returned.len() as u64 + self.in_flight / 2)
    }

    pub fn timings(&self, problem: &Problem) -> Vec<Timing> {
        let timing = |(config, compile, run): &(Config, Option<f64>, Option<f64>)| Timing {
            parameters: problem.parameters_of(config),
            subject: problem.sizes[self.size].label.clone(),
            model: self.class.model.clone(),
            compile: *compile,
            run: *run,
        };
        self.forecast.observed.iter().map(timing).collect()
    }

    /// Whether the device's other users are our own slots, which can be told to wait.
    pub fn can_be_alone(&self) -> bool {
        use Sharing::{Green, Mps, TimeSliced};
        matches!(self.class.sharing, TimeSliced { .. } | Mps { .. } | Green { .. })
    }

    pub fn quiet_solitude(&self) -> Solitude {
        if self.can_be_alone() { Solitude::AloneOnShare } else { Solitude::Shared }
    }

    pub fn final_solitude(&self, settings: &TuningSettings) -> Solitude {
        match self.can_be_alone() && !settings.winner_for_share {
            true => Solitude::WholeDevice,
            false => self.quiet_solitude(),
        }
    }

    pub fn open_finals(
        &mut self,
        guests: &[Config],
        calibration: &Calibration,
        problem: &Problem,
        settings: &TuningSettings,
    ) {
        if settings.finalists == Some(0) || self.standings.leader().is_none() {
            return;
        }
        let (trusted, doubted) = self.standings.ranked(|device| calibration.doubts(device));
        let space = &problem.sizes[self.size].space;
        let default = self.default_config.clone().and_then(|config| match &self.default {
            Some(result) => result.as_ref().map(|result| (config, Some(result.cost()))),
            None => settings.default_is_named.then_some((config, None)),
        });
        let entrants = Entrants {
            trusted,
            doubted,
            guests: guests.iter().filter(|guest| space.contains(guest)).cloned().collect(),
            default,
            wanted: settings.finalists.map(|count| count as usize),
            was_shared: self.can_be_alone(),
            one_round: settings.one_round,
        };
        self.contest = Some(Contest::new(entrants, std::mem::take(&mut self.earlier_rounds)));
    }
}

/// The seconds of real compiling and of real running that an entry tells of.
fn lessons(entry: &Entry) -> (Option<f64>, Option<f64>) {
    let timeline = &entry.timeline;
    (
        timeline.compile.filter(|_| !timeline.cached).map(|span| span.seconds),
        timeline.run.filter(|_| !entry.borrowed).map(|span| span.seconds),
    )
}

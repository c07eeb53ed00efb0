//! The finals: the best configurations of a search are measured again, interleaved, on otherwise
//! idle devices, until no rival can be better than the leader by more than `RESOLUTION`.
//!
//! They go in steps. In each step, every device measures the same finalists once. The next step
//! depends only on the candidates, the rounds so far and the clock, so a resumed run continues
//! where the journal ends.

use std::collections::{BTreeMap, BTreeSet};

use super::round_table::RoundTable;
use super::rounds::{Rounds, SignificanceTest, rank_correlation};
use super::standings::{Standing, behind};
use crate::journal::Comparison;
use crate::task::{CONFIRMATION, Config, LONG_LAUNCH, RESOLUTION};

const MOST_ENTRANTS: usize = 16;
/// The search's times can be wrong by this fraction, so all results this close to the best enter.
const CLOSE: f64 = 0.10;
/// The second and third best enter even if they are this far behind.
const IN_SIGHT: f64 = 0.25;
/// After the time for the finals is used up, only this many get further rounds. Kernels with long
/// launches enter this many at a time.
const SHORTLIST: usize = 4;
const FEWEST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 25;
/// While a rival may still beat the leader, the finals may take this multiple of their time.
const OVERTIME: f64 = 5.0;
/// If the search shared a GPU, this many of the best, and as many spread over the rest, are first
/// timed alone.
const SURVEYED: usize = 12;
/// Below this correlation with the times measured alone, a shared search's ranking is unreliable.
const AGREEMENT: f64 = 0.9;

#[derive(Debug, Default)]
pub struct Candidates {
    /// The search's results, best first.
    pub trusted: Vec<Standing>,
    /// The results from devices that are outliers.
    pub of_outliers: Vec<Standing>,
    /// To be timed whatever their rank.
    pub extra_finalists: Vec<Config>,
    /// The spec's default, and its cost in the search if measuring it again may take long.
    pub default: Option<(Config, Option<f64>)>,
    pub wanted: Option<usize>,
    pub was_shared: bool,
    pub one_round: bool,
    /// Several devices may measure at once.
    pub combines_devices: bool,
}

/// A round that the journal holds.
#[derive(Debug)]
pub struct EarlierRound {
    pub device_name: String,
    pub config: Config,
    pub result: Option<Standing>,
}

#[derive(Debug, Default)]
pub struct Finals {
    entrants: Candidates,
    table: RoundTable,
    /// The table's rounds, as of the last complete step.
    rounds: BTreeMap<Config, Rounds>,
    /// Configurations that failed when measured again.
    disqualified: BTreeSet<Config>,
    awaited: usize,
    began: Option<f64>,
    /// Every entrant has had a round.
    is_repeating: bool,
    turns: usize,
    is_resumed: bool,
    is_over: bool,
    /// The device was lost before every entrant had a round.
    is_void: bool,
}

impl Finals {
    pub fn new(entrants: Candidates, earlier: Vec<EarlierRound>) -> Self {
        let table = RoundTable::new(entrants.combines_devices);
        let mut finals = Self { entrants, table, ..Self::default() };
        (finals.is_resumed, finals.awaited) = (!earlier.is_empty(), earlier.len());
        for round in earlier {
            finals.take(&round.device_name, round.config, round.result);
        }
        finals
    }

    /// The device whose speed the figures have.
    pub fn device_name(&self) -> Option<&str> {
        self.table.principal_name()
    }

    pub fn take(&mut self, device_name: &str, config: Config, round: Option<Standing>) {
        match round {
            Some(_) if self.disqualified.contains(&config) => {}
            Some(round) => self.table.add(device_name, round),
            None => {
                self.table.remove(&config);
                self.rounds.remove(&config);
                self.disqualified.insert(config);
            }
        }
        self.missed();
    }

    pub fn missed(&mut self) {
        self.awaited = self.awaited.saturating_sub(1);
        if self.awaited == 0 {
            self.rounds = self.table.merged();
        }
    }

    /// Ends the finals because no device is left. Returns whether they were unfinished.
    pub fn abandon(&mut self) -> bool {
        let was_unfinished = !std::mem::replace(&mut self.is_over, true);
        self.is_void |= was_unfinished && !self.is_repeating;
        was_unfinished
    }

    /// The run ends now. The first step counts if only the default lacks its round, as when it is
    /// still being compiled.
    pub fn cut_off(&mut self) {
        if self.is_waiting() && !self.is_repeating {
            self.rounds = self.table.merged();
            let default = self.entrants.default.take();
            self.is_repeating = self.unmeasured(false).is_empty();
            self.entrants.default = default;
        }
    }

    /// Ends the finals with only the rounds from the journal.
    pub fn end_without_device(&mut self) {
        self.is_over = true;
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Whether rounds of the last step have yet to end.
    pub fn is_waiting(&self) -> bool {
        self.awaited > 0
    }

    pub fn most_devices(&self) -> usize {
        if self.entrants.combines_devices { MOST_ROUNDS } else { 1 }
    }

    /// Whether every entrant has been measured, so that the ranking can be believed.
    pub fn has_winner(&self) -> bool {
        let all_measured = self.is_over || self.is_repeating;
        all_measured && !self.is_void && !self.rounds.is_empty()
    }

    /// When the last step is complete, returns the next: configurations, each with the position of
    /// its device. `allowance` is the finals' time budget in seconds. If it is 0, only what is needed
    /// to name a winner is measured.
    pub fn poll(&mut self, devices: &[String], now: f64, allowance: f64) -> Vec<(usize, Config)> {
        if self.is_over || self.is_waiting() {
            return Vec::new();
        }
        let spent = now - *self.began.get_or_insert(now);
        let mut due = self.unmeasured(allowance > 0.0);
        self.is_repeating |= due.is_empty();
        if due.is_empty() && !self.entrants.one_round {
            let has_time = allowance > 0.0 && !self.is_resumed;
            due = self.repeats(if has_time { spent / allowance } else { f64::INFINITY });
        }
        self.is_over = due.is_empty();
        // With no device, wait: it may come back.
        let Some(first) = devices.first().filter(|_| !self.is_over) else { return Vec::new() };
        if self.device_name().is_some_and(|name| !devices.iter().any(|other| other == name)) {
            due.extend(self.table.lacking_on(first));
            self.is_resumed = false;
        }
        let mut due = Vec::from_iter(due);
        // Rounds are compared within a device, so a single finalist has no use for a second one.
        let used = if due.len() > 1 { devices.len() } else { 1 };
        let mut step = Vec::new();
        // Rotate the order, so that no configuration is always first.
        self.turns += 1;
        let shift = self.turns % due.len();
        due.rotate_left(shift);
        for device in 0..used {
            step.extend(due.iter().map(|config| (device, config.clone())));
            due.rotate_left(1);
        }
        self.awaited = step.len();
        step
    }

    fn eligible<'a>(&self, standings: &'a [Standing]) -> Vec<&'a Standing> {
        standings.iter().filter(|standing| !self.disqualified.contains(&standing.config)).collect()
    }

    /// The entrants that must have a round before there is a winner.
    fn unmeasured(&self, has_time: bool) -> BTreeSet<Config> {
        let trusted = self.eligible(&self.entrants.trusted);
        let of_outliers = self.eligible(&self.entrants.of_outliers);
        let mut wanted: Vec<&Config> = Vec::new();
        for ranked in [&trusted, &of_outliers] {
            let is_long = ranked.first().is_some_and(|best| best.time >= Some(LONG_LAUNCH));
            let is_costly = is_long && !self.entrants.one_round && self.entrants.wanted.is_none();
            let most = if is_costly { SHORTLIST } else { usize::MAX };
            wanted.extend(ranked[..self.close_count(ranked).min(most)].iter().map(|s| &s.config));
        }
        wanted.extend(&self.entrants.extra_finalists);
        if let Some((default, cost)) = &self.entrants.default {
            // Skip a default that is far behind: it cannot win, and may take very long.
            let best = trusted.first().map_or(f64::INFINITY, |standing| standing.cost());
            // Twice the best time, or half the best rate.
            let is_far =
                cost.is_some_and(|cost| behind(cost, best) > 1.0 || behind(best, cost) < -1.0);
            wanted.extend((!is_far || self.entrants.was_shared).then_some(default));
        }
        let is_new = |config: &&Config| self.is_new(config);
        if self.entrants.was_shared && has_time {
            let stride = trusted.len().div_ceil(SURVEYED).max(1);
            let sample = trusted.iter().take(SURVEYED).chain(trusted.iter().step_by(stride));
            wanted.extend(sample.map(|standing| &standing.config));
            if !wanted.iter().any(is_new) {
                wanted = self.hidden_by_sharing(&trusted);
            }
        }
        wanted.into_iter().filter(is_new).cloned().collect()
    }

    fn is_new(&self, config: &Config) -> bool {
        !self.rounds.contains_key(config) && !self.disqualified.contains(config)
    }

    /// The search's best may have been lucky. Returns the configurations that would beat the leader
    /// if the search's figures were twice as wrong as the finals have shown them to be.
    fn underrated(&self, leader: &Rounds) -> Vec<Config> {
        let trusted = self.eligible(&self.entrants.trusted);
        let errors = self.searched_and_final().into_iter().map(|(a, b)| behind(a, b).abs());
        // Under sharing the two differ anyway, and `hidden_by_sharing` allows for that.
        let error = errors.filter(|_| !self.entrants.was_shared).fold(0.0, f64::max);
        let close = self.close_count(&trusted);
        let could_win = |(rank, standing): &(usize, &Standing)| {
            let doubt = if *rank < close { 2.0 * error } else { 0.0 };
            behind(standing.cost(), leader.cost()) - doubt < -RESOLUTION
        };
        let most = self.entrants.wanted.unwrap_or(MOST_ENTRANTS);
        let early = trusted.into_iter().enumerate().take(most).filter(could_win);
        early.map(|(_, it)| it.config.clone()).filter(|config| self.is_new(config)).collect()
    }

    /// The finalists whose only round is much worse than their result in the search suggests. That
    /// round may have been disturbed.
    fn contradicted(&self, leading: &Config, leader: &Rounds) -> Vec<Config> {
        let (trusted, significance) = (&self.entrants.trusted, self.significance());
        let leader_before = trusted.iter().find(|it| it.config == *leading).or(trusted.first());
        let is_contradicted = |standing: &Standing| {
            let rounds = self.rounds.get(&standing.config).filter(|rounds| rounds.count() == 1)?;
            let before = behind(standing.cost(), leader_before?.cost());
            let chance = significance.margin(rounds, leader).max(RESOLUTION);
            Some(before <= chance && behind(rounds.cost(), leader.cost()) > before + chance)
        };
        let early = trusted.iter().take(MOST_ENTRANTS);
        early.filter(|it| is_contradicted(it) == Some(true)).map(|it| it.config.clone()).collect()
    }

    /// Whether several rounds all gave the search's figure, so that a third would add nothing.
    fn confirms_search(&self, config: &Config, rounds: &Rounds) -> bool {
        let searched = self.entrants.trusted.iter().find(|it| it.config == *config);
        let agrees = |round: &Standing| {
            searched.is_some_and(|it| behind(round.cost(), it.cost()).abs() <= CONFIRMATION)
        };
        rounds.count() > 1 && rounds.iter().all(agrees)
    }

    /// How many of these are close enough to the first to be entrants.
    fn close_count(&self, ranked: &[&Standing]) -> usize {
        if let Some(wanted) = self.entrants.wanted {
            return wanted.min(ranked.len());
        }
        let best = ranked.first().map_or(0.0, |standing| standing.cost());
        let is_close = |(rank, standing): &(usize, &&Standing)| {
            behind(standing.cost(), best) <= if *rank < 3 { IN_SIGHT } else { CLOSE }
        };
        ranked.iter().enumerate().take(MOST_ENTRANTS).take_while(is_close).count()
    }

    /// Each entrant's cost in the search and in the finals.
    fn searched_and_final(&self) -> Vec<(f64, f64)> {
        let pair =
            |shared: &Standing| Some((shared.cost(), self.rounds.get(&shared.config)?.cost()));
        self.entrants.trusted.iter().filter_map(pair).collect()
    }

    /// The configurations that would win if running alone helped them as much as it helped any
    /// other. The less the shared and solo timings agree, the more are returned.
    fn hidden_by_sharing<'a>(&self, trusted: &[&'a Standing]) -> Vec<&'a Config> {
        let pairs = self.searched_and_final();
        let best = pairs.iter().map(|pair| pair.1).fold(f64::INFINITY, f64::min);
        let gains = pairs.iter().map(|&(shared, solo)| behind(solo, shared));
        let gain = gains.fold(f64::INFINITY, f64::min);
        let agreement = rank_correlation(&pairs).unwrap_or(1.0);
        let disagrees = agreement < AGREEMENT;
        // With a correlation of 0.65, the true best has been seen two thirds down the ranking.
        let widened = (2.0 * (1.0 - agreement) * trusted.len() as f64) as usize;
        let could_win = |(rank, standing): &(usize, &&Standing)| {
            let hoped = standing.cost() + gain * standing.cost().abs();
            behind(hoped, best) < 0.0 || (disagrees && *rank < widened)
        };
        trusted.iter().enumerate().filter(could_win).map(|(_, standing)| &standing.config).collect()
    }

    /// The next step once every entrant has a round. `spent` is the fraction of the allowance that
    /// is used up.
    fn repeats(&self, spent: f64) -> BTreeSet<Config> {
        let ranking = self.ranking();
        let Some(&(leading, leader)) = ranking.first() else { return BTreeSet::new() };
        // The first rounds of the best few show how much rounds vary.
        let is_young = |(_, rounds): &&(&Config, &Rounds)| {
            rounds.count() < FEWEST_ROUNDS && behind(rounds.cost(), leader.cost()) <= CLOSE
        };
        let best_few = ranking.iter().take(self.entrants.wanted.unwrap_or(SHORTLIST));
        let young: Vec<_> = best_few.filter(is_young).collect();
        let significance = self.significance();
        let is_settled = |&&(config, rounds): &&(&Config, &Rounds)| {
            self.confirms_search(config, rounds)
                && significance.compare(rounds, leader) != Comparison::NotSeparated
        };
        if !young.iter().all(is_settled) {
            return young.iter().map(|it| it.0.clone()).collect();
        }
        let mut due = BTreeSet::from_iter(self.underrated(leader));
        due.extend(self.contradicted(leading, leader));
        let is_undecided = |(_, rounds): &&(&Config, &Rounds)| match spent {
            ..1.0 => significance.compare(rounds, leader) == Comparison::NotSeparated,
            ..OVERTIME => {
                // Rounds that cannot settle it in the time that is left are not begun.
                let growth = (OVERTIME / spent).min(MOST_ROUNDS as f64 / rounds.count() as f64);
                significance.may_beat(rounds, leader, 1.0)
                    && !significance.may_beat(rounds, leader, growth)
            }
            _ => false,
        };
        let most =
            self.entrants.wanted.unwrap_or(if spent < 1.0 { MOST_ENTRANTS } else { SHORTLIST });
        let rivals: Vec<_> = ranking.iter().take(most).skip(1).filter(is_undecided).collect();
        let compared = rivals.iter().copied().chain(ranking.first().filter(|_| !rivals.is_empty()));
        due.extend(compared.filter(|it| it.1.count() < MOST_ROUNDS).map(|it| it.0.clone()));
        // If the search's figures are exact, it has already shown that no other can win.
        if due.is_empty() && spent < 1.0 && young.is_empty() {
            let trusted = self.eligible(&self.entrants.trusted);
            let close = trusted[..self.close_count(&trusted)].iter().map(|it| &it.config);
            due.extend(close.filter(|config| self.is_new(config)).take(SHORTLIST).cloned());
        }
        due
    }

    /// Best first.
    pub fn ranking(&self) -> Vec<(&Config, &Rounds)> {
        let mut ranking: Vec<_> = self.rounds.iter().collect();
        ranking.sort_by(|a, b| match (a.1.median(), b.1.median()) {
            (Some(a), Some(b)) => a.order(b),
            _ => a.1.cost().total_cmp(&b.1.cost()),
        });
        ranking
    }

    pub fn significance(&self) -> SignificanceTest {
        SignificanceTest::new(self.rounds.values(), self.table.is_scaled())
    }

    pub fn rounds_of(&self, config: &Config) -> Option<&Rounds> {
        self.rounds.get(config)
    }

    pub fn has_disqualified(&self, config: &Config) -> bool {
        self.disqualified.contains(config)
    }

    pub fn rounds_of_default(&self) -> Option<&Rounds> {
        self.rounds.get(&self.entrants.default.as_ref()?.0)
    }

    pub fn rank_agreement(&self) -> Option<f64> {
        rank_correlation(&self.searched_and_final()).filter(|_| self.entrants.was_shared)
    }
}

#[cfg(test)]
mod tests;

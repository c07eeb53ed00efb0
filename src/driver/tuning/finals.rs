//! The finals: the best configurations of a search are measured again, interleaved, on one
//! otherwise idle device.
//!
//! The next measurement depends only on the candidates, the rounds so far and the clock, so a
//! resumed run continues where the journal ends. Rounds from two devices are never compared: on
//! another device the finals start again.

use std::collections::{BTreeMap, BTreeSet};

use super::rounds::{Rounds, SignificanceTest, rank_correlation};
use super::standings::{Standing, behind};
use crate::task::Config;

const MOST_ENTRANTS: usize = 16;
/// The search's times can be wrong by this fraction, so all results this close to the best enter.
const CLOSE: f64 = 0.10;
/// The second and third best enter even if they are this far behind.
const IN_SIGHT: f64 = 0.25;
/// After the time for the finals is used up, only this many get further rounds.
const SHORTLIST: usize = 4;
const FEWEST_ROUNDS: usize = 3;
const USUAL_ROUNDS: usize = 7;
const MOST_ROUNDS: usize = 25;
/// An uncertainty below this fraction does not justify more than `USUAL_ROUNDS`.
const NEGLIGIBLE: f64 = 0.01;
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
    /// The spec's default, and its cost in the search.
    pub default: Option<(Config, Option<f64>)>,
    pub wanted: Option<usize>,
    pub was_shared: bool,
    pub one_round: bool,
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
    /// The name of the device that measured the rounds.
    device_name: Option<String>,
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
        let mut finals = Self { entrants, ..Self::default() };
        for round in earlier {
            finals.move_to(&round.device_name);
            finals.take(round.config, round.result);
            finals.is_resumed = true;
        }
        finals
    }

    pub fn device_name(&self) -> Option<&str> {
        self.device_name.as_deref()
    }

    /// Switches to this device. Returns whether rounds from another device were discarded.
    fn move_to(&mut self, device_name: &str) -> bool {
        if self.device_name() == Some(device_name) {
            return false;
        }
        self.device_name = Some(device_name.to_owned());
        (self.is_resumed, self.is_repeating) = (false, false);
        !std::mem::take(&mut self.rounds).is_empty()
    }

    pub fn take(&mut self, config: Config, round: Option<Standing>) {
        self.missed();
        match round {
            Some(round) => self.rounds.entry(config).or_default().add(round),
            None => {
                self.rounds.remove(&config);
                self.disqualified.insert(config);
            }
        }
    }

    pub fn missed(&mut self) {
        self.awaited = self.awaited.saturating_sub(1);
    }

    /// Ends the finals because no device is left. Returns whether they were unfinished.
    pub fn abandon(&mut self) -> bool {
        let was_unfinished = !std::mem::replace(&mut self.is_over, true);
        self.is_void |= was_unfinished && !self.is_repeating;
        was_unfinished
    }

    /// Ends the finals with only the rounds from the journal.
    pub fn end_without_device(&mut self) {
        self.is_over = true;
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Whether every entrant has been measured, so that the ranking can be believed.
    pub fn has_winner(&self) -> bool {
        let all_measured = self.is_over || self.is_repeating;
        all_measured && !self.is_void && !self.rounds.is_empty()
    }

    /// Returns the next round when the last is complete. `allowance` is the finals' time budget in
    /// seconds. If it is 0, only what is needed to name a winner is measured.
    pub fn poll(&mut self, device_name: Option<&str>, now: f64, allowance: f64) -> Vec<Config> {
        if self.is_over || self.awaited > 0 {
            return Vec::new();
        }
        let spent = now - *self.began.get_or_insert(now);
        let mut round = self.unmeasured(allowance > 0.0);

        if round.is_empty() && !self.entrants.one_round && allowance > 0.0 {
            self.is_repeating = true;
            round = self.repeats(if self.is_resumed { f64::INFINITY } else { spent / allowance });
        }
        match device_name {
            // Wait, because the device may come back.
            None if !round.is_empty() => return Vec::new(),
            Some(device_name) if !round.is_empty() && self.move_to(device_name) => {
                return self.poll(Some(device_name), now, allowance);
            }
            _ => {}
        }
        // Rotate the order, so that no configuration is always first.
        self.turns += 1;
        let shift = self.turns % round.len().max(1);
        round.rotate_left(shift);
        self.awaited = round.len();
        self.is_over = round.is_empty();
        round
    }

    fn eligible<'a>(&self, standings: &'a [Standing]) -> Vec<&'a Standing> {
        standings.iter().filter(|standing| !self.disqualified.contains(&standing.config)).collect()
    }

    fn unmeasured(&self, has_time: bool) -> Vec<Config> {
        let trusted = self.eligible(&self.entrants.trusted);
        let of_outliers = self.eligible(&self.entrants.of_outliers);
        let mut wanted: Vec<&Config> = Vec::new();
        for ranked in [&trusted, &of_outliers] {
            wanted.extend(ranked[..self.close_count(ranked)].iter().map(|s| &s.config));
        }
        wanted.extend(&self.entrants.extra_finalists);
        // The search's best may have been lucky. Add those whose search result beats the finals'
        // leader.
        if let Some((_, leader)) = self.ranking().first().filter(|_| self.entrants.wanted.is_none())
        {
            let screened_better = |standing: &&&Standing| standing.cost() < leader.cost();
            let early = trusted.iter().take(MOST_ENTRANTS);
            wanted.extend(early.take_while(screened_better).map(|standing| &standing.config));
        }
        if let Some((default, cost)) = &self.entrants.default {
            // Skip a default that is far behind: it cannot win, and may take very long.
            let best = trusted.first().map_or(f64::INFINITY, |standing| standing.cost());
            // Twice the best time, or half the best rate.
            let is_far =
                cost.is_some_and(|cost| behind(cost, best) > 1.0 || behind(best, cost) < -1.0);
            wanted.extend((!is_far || self.entrants.was_shared).then_some(default));
        }
        let is_new = |config: &&Config| {
            !self.rounds.contains_key(*config) && !self.disqualified.contains(*config)
        };
        if self.entrants.was_shared && has_time {
            let stride = trusted.len().div_ceil(SURVEYED).max(1);
            let sample = trusted.iter().take(SURVEYED).chain(trusted.iter().step_by(stride));
            wanted.extend(sample.map(|standing| &standing.config));
            if !wanted.iter().any(is_new) {
                wanted = self.hidden_by_sharing(&trusted);
            }
        }
        let distinct: BTreeSet<&Config> = wanted.into_iter().filter(is_new).collect();
        distinct.into_iter().cloned().collect()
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

    /// Each entrant's cost when shared and when alone.
    fn shared_and_solo(&self) -> Vec<(f64, f64)> {
        let pair =
            |shared: &Standing| Some((shared.cost(), self.rounds.get(&shared.config)?.cost()));
        self.entrants.trusted.iter().filter_map(pair).collect()
    }

    /// The configurations that would win if running alone helped them as much as it helped any
    /// other. The less the shared and solo timings agree, the more are returned.
    fn hidden_by_sharing<'a>(&self, trusted: &[&'a Standing]) -> Vec<&'a Config> {
        let pairs = self.shared_and_solo();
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

    /// `spent` is the fraction of the allowance that is used up.
    fn repeats(&self, spent: f64) -> Vec<Config> {
        let ranking = self.ranking();
        let Some(&(leading, leader)) = ranking.first() else { return Vec::new() };
        let significance = self.significance();
        let is_contender = |(_, rounds): &(&Config, &Rounds)| match rounds.count() {
            ..FEWEST_ROUNDS => behind(rounds.cost(), leader.cost()) <= IN_SIGHT,
            _ => significance.is_tie(rounds, leader),
        };
        let most =
            self.entrants.wanted.unwrap_or(if spent < 1.0 { MOST_ENTRANTS } else { SHORTLIST });
        let contenders: Vec<_> = ranking.iter().copied().take(most).filter(is_contender).collect();
        let rivals = || contenders.iter().filter(|(config, _)| *config != leading);
        let is_undecided =
            rivals().any(|(_, rounds)| significance.margin(rounds, leader) > NEGLIGIBLE);
        let target = match () {
            () if is_undecided && spent < 5.0 => MOST_ROUNDS,
            () if rivals().next().is_some() && spent < 1.0 => USUAL_ROUNDS,
            () => FEWEST_ROUNDS,
        };
        let due = contenders.iter().filter(|(_, rounds)| rounds.count() < target);
        due.map(|&(config, _)| config.clone()).collect()
    }

    /// Best first.
    pub fn ranking(&self) -> Vec<(&Config, &Rounds)> {
        let mut ranking: Vec<_> = self.rounds.iter().collect();
        ranking.sort_by(|a, b| a.1.cost().total_cmp(&b.1.cost()));
        ranking
    }

    pub fn significance(&self) -> SignificanceTest {
        SignificanceTest::new(self.rounds.values())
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
        rank_correlation(&self.shared_and_solo()).filter(|_| self.entrants.was_shared)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_distr::{Distribution, Normal};

    use super::*;

    fn standing(index: usize, cost: f64) -> Standing {
        Standing {
            config: [index as u32].into_iter().collect(),
            costs: [cost].into_iter().collect(),
            time: Some(cost),
            metrics: Default::default(),
            fingerprint: None,
        }
    }

    fn hold(
        screened: &[f64],
        was_shared: bool,
        mut time: impl FnMut(usize) -> Option<f64>,
    ) -> Finals {
        let mut trusted: Vec<_> =
            screened.iter().enumerate().map(|(i, &c)| standing(i, c)).collect();
        trusted.sort_by(Standing::order);
        let mut finals =
            Finals::new(Candidates { trusted, was_shared, ..Candidates::default() }, Vec::new());
        while !finals.is_over() {
            for config in finals.poll(Some("GPU"), 0.0, 1.0) {
                let index = config.0[0] as usize;
                finals.take(config, time(index).map(|cost| standing(index, cost)));
            }
        }
        finals
    }

    fn winner_and_ties(finals: &Finals) -> (usize, usize) {
        let (ranking, significance) = (finals.ranking(), finals.significance());
        let ties =
            ranking[1..].iter().filter(|rival| significance.is_tie(rival.1, ranking[0].1)).count();
        (ranking[0].0.0[0] as usize, ties)
    }

    #[test]
    fn equals_tie_and_one_that_is_a_tenth_faster_wins_alone() {
        let (mut all_tied, mut found) = (0, 0);
        for seed in 0..100 {
            let mut random = rand_pcg::Pcg64::seed_from_u64(seed);
            // 5% in each sample leaves 2% in a round of seven.
            let mut noise = || Normal::new(1.0, 0.02).unwrap().sample(&mut random);
            let screened: Vec<f64> = (0..15).map(|_| noise()).collect();
            let finals = hold(&screened, false, |_| Some(noise()));
            all_tied += usize::from(winner_and_ties(&finals).1 + 2 >= finals.ranking().len());
            let truth = |index| if index == 9 { 0.9 } else { 1.0 };
            let screened: Vec<f64> = (0..15).map(|index| truth(index) * noise()).collect();
            let finals = hold(&screened, false, |index| Some(truth(index) * noise()));
            found += usize::from(winner_and_ties(&finals) == (9, 0));
        }
        assert!(all_tied >= 95 && found >= 95, "{all_tied} ties and {found} winners in 100");
    }

    #[test]
    fn a_finalist_that_fails_cannot_win_and_the_next_steps_in() {
        let finals = hold(&[1.0, 5.0, 9.0], false, |index| (index > 0).then_some(index as f64));
        assert_eq!(winner_and_ties(&finals), (1, 0));
    }

    #[test]
    fn a_winner_that_sharing_hid_is_found() {
        let shared: Vec<f64> = (0..90).map(|index| 4.0 + f64::from(index) * 0.001).collect();
        let solo =
            |index: usize| if index == 58 { 1.0 } else { 1.02 + (index * 37 % 11) as f64 * 0.01 };
        let finals = hold(&shared, true, |index| Some(solo(index)));
        assert_eq!(winner_and_ties(&finals).0, 58);
        assert!(finals.rank_agreement().unwrap() < 0.5);
    }

    #[test]
    fn agreeing_ranks_keep_the_finals_narrow() {
        let shared: Vec<f64> = (0..200).map(|index| 4.0 + f64::from(index) * 0.1).collect();
        let finals = hold(&shared, true, |index| Some(shared[index] / 4.0));
        assert_eq!(finals.rank_agreement(), Some(1.0));
        assert!(finals.ranking().len() <= 2 * SURVEYED);
    }
}

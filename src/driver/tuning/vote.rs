//! Finds out which outputs most configurations give.
//!
//! The voters are drawn at random from the whole space. A search's own results would not do: it
//! favours what is fast, and wrong kernels often are. Each voter is compared with the first member
//! of each class of equal outputs in turn, and starts a new class if it differs from them all.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use rand::SeedableRng;

use crate::space::Space;
use crate::task::Config;

/// The first round's voters. Each later round doubles their number.
const FIRST_ROUND: usize = 12;
/// A vote goes on beyond this only while one output has a lead that is not yet certain.
const USUAL_VOTES: usize = 96;
const MOST_VOTES: usize = 384;
/// Configurations that fail have no vote, so more are drawn.
const MOST_DRAWN: usize = 1024;

/// A voter, and the configuration to compare it with.
pub type Ballot = (Config, Config);

#[derive(Debug, PartialEq)]
pub enum Step {
    Compare(Vec<Ballot>),
    /// The outputs of this configuration have won.
    Majority(Config),
    NoMajority,
}

pub struct Vote {
    /// The voters that have not run yet. The next is last.
    waiting: Vec<Config>,
    is_whole_space: bool,
    asked: usize,
    undecided: usize,
    /// The first member of each class, and its votes.
    classes: Vec<(Config, usize)>,
    /// The names of the buffers that differed.
    pub buffers: BTreeSet<String>,
}

impl Vote {
    /// `first` is the configuration that voters are compared with first.
    pub fn new(first: Config, space: &Space) -> (Self, Step) {
        let mut random = rand_pcg::Pcg64::seed_from_u64(0);
        let wanted = space.valid().map_or(MOST_DRAWN, |all| all.min(MOST_DRAWN as u64) as usize);
        let mut drawn = IndexSet::new();
        // Samples of a space that is not listed are slow to draw, and seldom repeat.
        for _ in 0..space.valid().map_or(2 * USUAL_VOTES, |_| 30 * wanted) {
            if drawn.len() < wanted {
                drawn.insert(space.sample(&mut random));
            }
        }
        let mut vote = Self {
            is_whole_space: space.valid() == Some(drawn.len() as u64),
            waiting: drawn.into_iter().rev().collect(),
            asked: 0,
            undecided: 0,
            classes: vec![(first, 0)],
            buffers: BTreeSet::new(),
        };
        let step = vote.next_round();
        (vote, step)
    }

    /// Takes a ballot's result: whether the two agree, or none if the voter failed.
    pub fn count(&mut self, (voter, against): Ballot, agrees: Option<bool>) -> Step {
        let at = self.classes.iter().position(|(first, _)| *first == against).unwrap_or(0);
        match (agrees, self.classes.get(at + 1)) {
            (None, _) => {}
            (Some(true), _) => self.classes[at].1 += 1,
            (Some(false), Some((next, _))) => return Step::Compare(vec![(voter, next.clone())]),
            // The voter differs from its own earlier output, so it cannot agree with any other.
            (Some(false), None) if self.classes.iter().any(|(first, _)| *first == voter) => {
                self.classes.iter_mut().filter(|it| it.0 == voter).for_each(|it| it.1 += 1);
            }
            (Some(false), None) => self.classes.push((voter, 1)),
        }
        self.undecided = self.undecided.saturating_sub(1);
        // Counting before the round is over would favour the configurations that compile quickly.
        if self.undecided > 0 { Step::Compare(Vec::new()) } else { self.decide() }
    }

    /// The votes of each class, the most first.
    pub fn tally(&self) -> Vec<usize> {
        let mut votes: Vec<_> = self.classes.iter().map(|it| it.1).filter(|&n| n > 0).collect();
        votes.sort_unstable_by(|a, b| b.cmp(a));
        votes
    }

    fn decide(&mut self) -> Step {
        let tally = self.tally();
        let [most, second] = [0, 1].map(|rank| tally.get(rank).map_or(0.0, |&n| n as f64));
        let all = tally.iter().sum::<usize>() as f64;
        // Wrong kernels are mostly wrong in different ways, so a large class among many small ones
        // wins too.
        let leads = 2.0 * most > all || (most >= 3.0 * second && most >= 0.4 * all);
        // In a sample, the lead must be three standard deviations.
        let deviations = (most - second) / (most + second).sqrt();
        let is_certain = (self.is_whole_space && self.waiting.is_empty()) || deviations >= 3.0;
        let limit = if leads && deviations >= 1.0 { MOST_VOTES } else { USUAL_VOTES };
        // Two standard deviations of a class's votes are at most the root of all votes.
        let at_best = most + all.sqrt();
        let cannot_lead = at_best < 0.4 * all || (at_best < 0.5 * all && most < 2.0 * second);
        let leader = self.classes.iter().find(|(_, votes)| *votes as f64 == most);
        match leader {
            Some((first, _)) if most > 0.0 && leads && is_certain => Step::Majority(first.clone()),
            _ if cannot_lead || self.waiting.is_empty() || all >= limit as f64 => Step::NoMajority,
            _ => self.next_round(),
        }
    }

    fn next_round(&mut self) -> Step {
        let count = self.asked.max(FIRST_ROUND).min(self.waiting.len());
        self.asked += count;
        self.undecided = count;
        let voters = self.waiting.drain(self.waiting.len() - count..).rev();
        Step::Compare(voters.map(|voter| (voter, self.classes[0].0.clone())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::Value;
    use crate::spec::{Parameter, SpaceSpec};

    /// The winning output among `count` configurations, and how many of them were asked.
    fn hold(count: i64, output: impl Fn(u32) -> Option<u32>) -> (Option<u32>, usize) {
        let values = (0..count).map(Value::Int).collect();
        let parameters = vec![Parameter { name: "x".into(), values }];
        let space = Space::new(&SpaceSpec { parameters, ..SpaceSpec::default() }).unwrap();
        let (mut vote, mut step) = Vote::new(Config::from_iter([0]), &space);
        let mut ballots = Vec::new();
        loop {
            match step {
                Step::Compare(more) => ballots.extend(more),
                Step::Majority(config) => return (output(config.0[0]), vote.asked),
                Step::NoMajority => return (None, vote.asked),
            }
            let ballot = ballots.pop().unwrap();
            let agrees = output(ballot.0.0[0]).map(|own| Some(own) == output(ballot.1.0[0]));
            step = vote.count(ballot, agrees);
        }
    }

    #[test]
    fn a_small_space_is_counted_exactly() {
        let of = |outputs: &[u32]| hold(outputs.len() as i64, |x| Some(outputs[x as usize])).0;
        assert_eq!(of(&[7, 1, 1]), Some(1));
        assert_eq!(of(&[7, 7, 1, 1, 1]), Some(1));
        assert_eq!(of(&[4, 5, 6, 7, 1, 1, 1]), Some(1));
        assert_eq!(of(&[7, 1]), None);
        assert_eq!(of(&[7, 7, 1, 1]), None);
        assert_eq!(of(&[7, 7, 8, 8, 1, 1, 1]), None);
    }

    #[test]
    fn a_large_space_is_sampled_no_longer_than_needed() {
        assert_eq!(hold(5000, |x| Some(u32::from(x > 0))), (Some(1), FIRST_ROUND));
        assert_eq!(hold(5000, Some), (None, FIRST_ROUND));
        assert!(matches!(hold(5000, |x| Some(x % 2)), (None, USUAL_VOTES..MOST_VOTES)));
        assert_eq!(hold(5000, |x| Some(x % 5)).0, None);
        // The wrong ones come first, as they might in a brute force.
        assert_eq!(hold(5000, |x| Some(u32::from(x >= 1000))).0, Some(1));
    }

    #[test]
    fn one_wrong_value_of_three_is_outvoted_in_a_large_space() {
        let spaces = (1..=10).flat_map(|n| (0..3).map(move |wrong| (300 * n, wrong)));
        let winners =
            spaces.map(|(count, wrong)| hold(count, |x| Some(u32::from(x % 3 != wrong))).0);
        let missed: Vec<_> = winners.filter(|winner| *winner != Some(1)).collect();
        // About one sample in a hundred is too close to go on with.
        assert!(matches!(missed[..], [] | [None]), "{missed:?}");
    }

    #[test]
    fn configurations_that_fail_have_no_vote() {
        assert_eq!(hold(1000, |x| (x % 20 == 0).then_some(u32::from(x > 0))).0, Some(1));
        assert_eq!(hold(20, |x| (x < 2).then_some(x)).0, None);
    }
}

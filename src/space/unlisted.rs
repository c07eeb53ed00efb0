//! A group too large to list: it is estimated, sampled and swept by running its restrictions.

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::SpaceError;
use super::grouping::Rule;
use super::machine::{Machine, Verdict};
use super::program::Program;
use super::sieve::{SLOWNESS, Sieve};
use crate::spec::SpaceSpec;
use crate::task::Config;

/// The operations that a survey may spend.
const SURVEY_WORK: u64 = 2_000_000;
/// The work of one step of a sweep, in the sieve's operations: about 10 ms.
const STEP_WORK: u64 = 10_000_000;
/// A group is swept to its end if that takes at most this many times the work of the longest
/// listing: a few minutes.
const LONGEST_SWEEP: u64 = 64;
/// The steps of a sweep that may be spent on finding a first configuration.
const WITNESS_STEPS: usize = 50;
/// A random descent looks at no more of a level's values than this.
const MAX_LOOKED_AT: u32 = 256;
const MAX_WITNESSES: usize = 256;

pub struct Unlisted {
    program: Program,
    estimate: f64,
    patience: u64,
    /// Known valid configurations, called witnesses. There is at least one.
    witnesses: Vec<Config>,
}

#[derive(PartialEq)]
pub enum Advance {
    Moved,
    End,
    /// The step has used up `STEP_WORK`.
    Paused,
}

/// A sweep's position in a group: the level, and the next choice to try there.
#[derive(Default)]
pub struct Cursor {
    level: usize,
    pub next: u64,
}

/// What random descents saw of a group.
pub struct Survey {
    /// For each number of levels from 0, the estimated ways to bind them without breaking a rule.
    pub prefixes: Vec<f64>,
    witnesses: Vec<Config>,
    /// The rule that ended the last failed descent.
    obstacle: Option<usize>,
}

/// Knuth's estimator: the product of the choices seen along a random path has the right mean.
pub fn survey(program: &Program) -> Survey {
    let mut random = Pcg64Mcg::seed_from_u64(0);
    let (mut machine, mut config) = (Machine::new(program), program.blank());
    let levels = &program.levels;
    let work: u64 = levels.iter().map(|l| l.work * u64::from(l.choices().min(MAX_LOOKED_AT))).sum();
    let descents = (SURVEY_WORK / work.max(1)).clamp(16, 10_000);
    let mut survey =
        Survey { prefixes: vec![0.0; levels.len() + 1], witnesses: Vec::new(), obstacle: None };
    survey.prefixes[0] = 1.0;
    for _ in 0..descents {
        let mut ways = 1.0 / descents as f64;
        let ending = descend(program, &mut machine, &mut config, &mut random, |level, choices| {
            ways *= choices;
            survey.prefixes[level + 1] += ways;
        });
        match ending {
            Ok(()) if survey.witnesses.len() < MAX_WITNESSES => {
                survey.witnesses.push(config.clone());
            }
            Ok(()) => {}
            Err(rule) => survey.obstacle = Some(rule),
        }
    }
    survey
}

/// Picks a random allowed value at each level, and reports how many were allowed. At a dead end,
/// returns the rule that failed.
fn descend(
    program: &Program,
    machine: &mut Machine,
    config: &mut Config,
    random: &mut impl Rng,
    mut report: impl FnMut(usize, f64),
) -> Result<(), usize> {
    for (at, level) in program.levels.iter().enumerate() {
        let (choices, mut allowed, mut obstacle) = (level.choices(), 0, 0);
        let looked_at = choices.min(MAX_LOOKED_AT);
        for turn in 0..looked_at {
            let choice = if looked_at < choices { random.random_range(0..choices) } else { turn };
            if let Verdict::Fail(rule) = machine.bind(at, choice) {
                obstacle = rule;
                continue;
            }
            allowed += 1;
            if random.random_ratio(1, allowed) {
                config.0[level.parameter] = choice;
            }
        }
        if allowed == 0 {
            return Err(obstacle);
        }
        machine.bind(at, config.0[level.parameter]);
        report(at, f64::from(allowed) * f64::from(choices) / f64::from(looked_at));
    }
    Ok(())
}

impl Unlisted {
    pub fn new(
        spec: &SpaceSpec,
        program: Program,
        rules: &[Rule],
        max_work: u64,
    ) -> Result<Self, SpaceError> {
        let Survey { prefixes, witnesses, obstacle } = survey(&program);
        let estimate = prefixes.last().copied().unwrap_or(0.0);
        let levels = program.levels.iter().zip(&prefixes);
        let work =
            levels.map(|(level, ways)| ways * f64::from(level.choices()) * level.work as f64);
        let brief = max_work.max(STEP_WORK);
        let is_sweepable = work.sum::<f64>() <= (brief * LONGEST_SWEEP) as f64;
        let patience = if is_sweepable { brief * LONGEST_SWEEP * SLOWNESS } else { brief };
        let mut group = Self { program, estimate, patience, witnesses };
        if group.witnesses.is_empty() {
            group.witnesses.extend(group.look_for_witness());
        }
        let mut machine = Machine::new(&group.program);
        for witness in &group.witnesses {
            if let Verdict::Fault(rule) = machine.judge(witness) {
                return Err(SpaceError::fault(spec, &rules[rule], witness));
            }
        }
        if group.witnesses.is_empty() {
            let rule = rules.get(obstacle.unwrap_or(0));
            let restriction = rule.map(|rule| spec.restrictions[rule.restriction].to_string());
            return Err(SpaceError::NoneFound { restriction: restriction.unwrap_or_default() });
        }
        group.estimate = group.estimate.max(1.0);
        Ok(group)
    }

    pub fn estimate(&self) -> f64 {
        self.estimate
    }

    pub fn contains(&self, config: &Config) -> bool {
        Machine::new(&self.program).judge(config) == Verdict::Pass
    }

    pub fn write_witness(&self, config: &mut Config) {
        self.copy(&self.witnesses[0], config);
    }

    /// Tries uniform draws, then descents, then a random walk from a witness, which cannot fail.
    pub fn sample(&self, config: &mut Config, random: &mut impl Rng) {
        let (program, mut machine) = (&self.program, Machine::new(&self.program));
        for _ in 0..100 {
            for level in &program.levels {
                config.0[level.parameter] = random.random_range(0..level.choices());
            }
            if machine.judge(config) == Verdict::Pass {
                return;
            }
        }
        for _ in 0..10 {
            if descend(program, &mut machine, config, random, |_, _| {}).is_ok()
                && machine.judge(config) == Verdict::Pass
            {
                return;
            }
        }
        self.copy(self.witnesses.choose(random).unwrap_or(&self.witnesses[0]), config);
        for _ in 0..200 {
            // Changing two parameters at once can keep an equality that changing one always breaks.
            let mut moved = config.clone();
            let count = random.random_range(1..=2);
            for level in program.levels.sample(random, count) {
                moved.0[level.parameter] = random.random_range(0..level.choices());
            }
            if machine.judge(&moved) == Verdict::Pass {
                *config = moved;
            }
        }
    }

    /// A sweep gives up after this much work without finding a configuration.
    pub fn patience(&self) -> u64 {
        self.patience
    }

    /// Moves to the next valid configuration in backtracking order, and adds to `work`.
    pub fn advance(&self, config: &mut Config, cursor: &mut Cursor, work: &mut u64) -> Advance {
        let (levels, mut machine) = (&self.program.levels, Machine::new(&self.program));
        for (at, level) in levels.iter().enumerate().take(cursor.level) {
            machine.bind(at, config.0[level.parameter]);
        }
        let mut sieve = None;
        while *work < STEP_WORK {
            let (level, is_last) = (&levels[cursor.level], cursor.level + 1 == levels.len());
            let choices = u64::from(level.choices());
            if is_last
                && cursor.next == 0
                && let Some(sieve) = sieve.get_or_insert_with(|| Sieve::new(level))
            {
                *work += level.work * SLOWNESS;
                if sieve.rules_out_all(&machine) {
                    cursor.next = choices;
                } else if let Some(mut passing) = sieve.passing(&machine) {
                    *work += level.work * choices;
                    cursor.next = passing.next().map_or(choices, u64::from);
                }
            }
            if cursor.next == choices {
                let Some(above) = cursor.level.checked_sub(1) else { return Advance::End };
                let next = u64::from(config.0[levels[above].parameter]) + 1;
                *cursor = Cursor { level: above, next };
                continue;
            }
            let choice = cursor.next as u32;
            *work += level.work * SLOWNESS;
            config.0[level.parameter] = choice;
            cursor.next += 1;
            match machine.bind(cursor.level, choice) {
                Verdict::Pass if is_last => return Advance::Moved,
                Verdict::Pass => *cursor = Cursor { level: cursor.level + 1, next: 0 },
                _ => {}
            }
        }
        Advance::Paused
    }

    /// Looks for one valid configuration after all random descents failed. It favours small or
    /// large values, where the valid configurations then tend to be.
    fn look_for_witness(&self) -> Option<Config> {
        let mut random = Pcg64Mcg::seed_from_u64(0);
        let (mut machine, mut config) = (Machine::new(&self.program), self.program.blank());
        for _ in 0..100_000 {
            let centre = random.random_range(-0.1..1.1);
            let spread = random.random_range(0.01..0.4);
            for level in &self.program.levels {
                let place = centre + random.random_range(-spread..spread);
                let choice = (place * f64::from(level.choices())) as u32;
                config.0[level.parameter] = choice.min(level.choices() - 1);
            }
            if !matches!(machine.judge(&config), Verdict::Fail(_)) {
                return Some(config);
            }
        }
        let mut cursor = Cursor::default();
        let mut steps = (0..WITNESS_STEPS).map(|_| self.advance(&mut config, &mut cursor, &mut 0));
        (steps.find(|step| *step != Advance::Paused)? == Advance::Moved).then_some(config)
    }

    fn copy(&self, from: &Config, to: &mut Config) {
        for level in &self.program.levels {
            to.0[level.parameter] = from.0[level.parameter];
        }
    }
}

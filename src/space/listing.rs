//! Builds a group's diagram by backtracking.
//!
//! A subtree depends only on the bound values that unfinished rules still read, so it is built
//! once for each combination of those.

use rustc_hash::FxHashMap;

use super::diagram::{Builder, Diagram, LEAF, NodeId};
use super::machine::{Machine, Verdict};
use super::program::Program;
use super::sieve::{SLOWNESS, Sieve};
use super::unlisted;
use crate::task::Config;

/// The work limit, in sieve operations: a few seconds. It is not a time, so that every machine gets
/// the same result.
pub const MAX_WORK: u64 = 1_500_000_000;
/// At 16 bytes each.
const MAX_EDGES: usize = 4 << 20;
const MAX_REMEMBERED: usize = 3 << 20;

pub enum Listing {
    Done(Diagram),
    Empty,
    /// A rule cannot be evaluated for a configuration that all the others accept.
    Fault {
        rule: usize,
        config: Config,
    },
    TooLarge,
}

struct Lister<'a> {
    program: &'a Program,
    machine: Machine<'a>,
    sieve: Option<Sieve>,
    builder: Builder,
    config: Config,
    /// The edges of the nodes under construction, outermost first.
    open_edges: Vec<(u32, NodeId)>,
    built: FxHashMap<(u32, u64), Option<NodeId>>,
    work_left: u64,
}

pub fn list(program: &Program, max_work: u64) -> Listing {
    let machine = Machine::new(program);
    match machine.at_start {
        Verdict::Pass => {}
        Verdict::Fail(_) => return Listing::Empty,
        Verdict::Fault(rule) => return Listing::Fault { rule, config: program.blank() },
    }
    let limit = max_work as f64;
    if work(program, None) > limit
        && work(program, Some(&unlisted::survey(program).prefixes)) > limit
    {
        return Listing::TooLarge;
    }
    let mut lister = Lister {
        program,
        machine,
        sieve: program.levels.last().and_then(Sieve::new),
        builder: Builder::new(program.levels.iter().map(|level| level.parameter).collect()),
        config: program.blank(),
        open_edges: Vec::new(),
        built: FxHashMap::default(),
        work_left: max_work,
    };
    match lister.subtree(0) {
        Ok(Some(root)) => Listing::Done(lister.builder.finish(root)),
        Ok(None) => Listing::Empty,
        Err(listing) => *listing,
    }
}

/// The work of listing: an upper bound, or with `prefixes`, an estimate from the number of valid
/// prefixes at each level.
fn work(program: &Program, prefixes: Option<&[f64]>) -> f64 {
    let levels = program.levels.iter().enumerate().map(|(at, level)| {
        let remembered = level.remembered.iter().map(|&earlier| &program.levels[earlier]);
        let states: f64 = remembered.map(|level| f64::from(level.choices())).product();
        let nodes = prefixes.map_or(states, |prefixes| states.min(prefixes[at]));
        nodes * f64::from(level.choices()) * level.work as f64
    });
    levels.sum()
}

impl Lister<'_> {
    fn subtree(&mut self, level: usize) -> Result<Option<NodeId>, Box<Listing>> {
        if level == self.program.levels.len() {
            return Ok(Some(LEAF));
        }
        let Some(key) = self.key(level) else { return self.build(level) };
        if let Some(&node) = self.built.get(&key) {
            return Ok(node);
        }
        let node = self.build(level)?;
        if self.built.len() < MAX_REMEMBERED {
            self.built.insert(key, node);
        }
        Ok(node)
    }

    fn build(&mut self, at: usize) -> Result<Option<NodeId>, Box<Listing>> {
        let level = &self.program.levels[at];
        let first_edge = self.open_edges.len();
        let sieve = self.sieve.as_mut().filter(|_| at + 1 == self.program.levels.len());
        let sieved = sieve.and_then(|sieve| sieve.passing(&self.machine)).map(|choices| {
            self.open_edges.extend(choices.map(|choice| (choice, LEAF)));
        });
        let mut work = level.work * u64::from(level.choices());
        if sieved.is_none() {
            work *= SLOWNESS;
            self.try_each_choice(at)?;
        }
        let work_left = self.work_left.checked_sub(work);
        let fits = self.builder.edge_count() < MAX_EDGES;
        self.work_left = work_left.filter(|_| fits).ok_or_else(|| Box::new(Listing::TooLarge))?;
        if self.open_edges.len() == first_edge {
            return Ok(None);
        }
        let node = self.builder.node(&self.open_edges[first_edge..]);
        self.open_edges.truncate(first_edge);
        node.map(Some).ok_or_else(|| Box::new(Listing::TooLarge))
    }

    fn try_each_choice(&mut self, at: usize) -> Result<(), Box<Listing>> {
        let level = &self.program.levels[at];
        for choice in 0..level.choices() {
            let verdict = self.machine.bind(at, choice);
            if matches!(verdict, Verdict::Fail(_)) {
                continue;
            }
            self.config.0[level.parameter] = choice;
            let Some(child) = self.subtree(at + 1)? else { continue };
            if let Verdict::Fault(rule) = verdict {
                self.builder.complete(child, at + 1, &mut self.config);
                return Err(Box::new(Listing::Fault { rule, config: self.config.clone() }));
            }
            self.open_edges.push((choice, child));
        }
        Ok(())
    }

    /// The cache key of the subtree at this level. `None` if no two visits can have the same key,
    /// because this level still needs every value that the level above needed.
    fn key(&self, at: usize) -> Option<(u32, u64)> {
        let levels = &self.program.levels;
        let remembered = &levels[at].remembered;
        if remembered.len() > levels[at.checked_sub(1)?].remembered.len() {
            return None;
        }
        let state = remembered.iter().try_fold(0, |state: u64, &earlier| {
            let level = &levels[earlier];
            let shifted = state.checked_mul(level.choices().into())?;
            shifted.checked_add(self.config.0[level.parameter].into())
        })?;
        Some((at as u32, state))
    }
}

//! Finds the restrictions that make a space empty.

use super::SpaceError;
use super::grouping::Rule;
use super::listing::{self, Listing};
use super::program::Program;
use crate::spec::SpaceSpec;

/// Names the first restriction that leaves no configuration, and the earlier ones that contribute.
pub fn explain(spec: &SpaceSpec, members: &[usize], rules: &[Rule], work: u64) -> SpaceError {
    /// The group is listed once for each earlier restriction that is tested.
    const MAX_TESTED: usize = 24;
    let is_empty = |restrictions: &[usize]| {
        let rules = rules.iter().filter(|rule| restrictions.contains(&rule.restriction));
        let program = Program::new(spec, members, &rules.cloned().collect::<Vec<_>>());
        matches!(listing::list(&program, work / 8), Listing::Empty)
    };
    let mut needed: Vec<usize> = rules.iter().map(|rule| rule.restriction).collect();
    needed.dedup();
    let counts: Vec<usize> = (1..needed.len()).collect();
    let satisfiable = counts.partition_point(|&count| !is_empty(&needed[..count]));
    needed.truncate(satisfiable + 1);
    let last = needed.len().saturating_sub(1);
    if is_empty(&needed[last..]) {
        needed.drain(..last);
    }
    for at in (0..needed.len().saturating_sub(1).min(MAX_TESTED)).rev() {
        let mut others = needed.clone();
        others.remove(at);
        if is_empty(&others) {
            needed = others;
        }
    }
    let mut with: Vec<_> = needed.iter().map(|&at| spec.restrictions[at].to_string()).collect();
    SpaceError::Empty { restriction: with.pop().unwrap_or_default(), with }
}

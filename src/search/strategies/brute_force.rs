//! Every configuration, in the space's order, after those that a prior recommends.

use super::Built;
use crate::search::evaluations::Evaluations;
use crate::search::options::Options;
use crate::search::strategy::{Proposal, Strategy};
use crate::space::Space;

struct BruteForce;

pub fn build(_: &mut Options) -> Built {
    Ok(Box::new(BruteForce))
}

impl Strategy for BruteForce {
    fn propose(&mut self, evaluations: &mut Evaluations) -> Proposal {
        Proposal::untracked(evaluations.lead().or_else(|| evaluations.sweep_fresh()))
    }

    fn default_budget(&self, _: &Space) -> Option<u64> {
        None
    }

    fn is_adaptive(&self) -> bool {
        false
    }
}

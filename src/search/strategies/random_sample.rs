//! A uniform sample without repeats, after the configurations that a prior recommends.

use super::Built;
use crate::search::evaluations::Evaluations;
use crate::search::options::Options;
use crate::search::strategy::{Proposal, Strategy};
use crate::space::Space;

struct RandomSample {
    /// The share of the space to evaluate where no budget is set.
    fraction: f64,
}

pub fn build(options: &mut Options) -> Built {
    Ok(Box::new(RandomSample { fraction: options.number("fraction", 0.1, 0.0..=1.0)? }))
}

impl Strategy for RandomSample {
    fn propose(&mut self, evaluations: &mut Evaluations) -> Proposal {
        Proposal::untracked(evaluations.lead().or_else(|| evaluations.draw_fresh()))
    }

    fn default_budget(&self, space: &Space) -> Option<u64> {
        // The margin keeps 30 * 0.1, which is a little over 3 in floating point, from becoming 4.
        Some(((space.estimate() * self.fraction - 1e-9).ceil() as u64).max(1))
    }

    fn is_adaptive(&self) -> bool {
        false
    }
}

//! Iterated local search: climb, kick the best optimum by a short random walk, and climb again.

use super::Built;
use crate::search::climbing::{self, Climb};
use crate::search::moves;
use crate::search::options::Options;
use crate::search::walkers::{Walk, Walker, Walkers};
use crate::task::Config;

#[derive(Clone)]
struct IteratedSearch {
    climb: Climb,
    /// Climbs with no improvement before starting elsewhere.
    patience: u64,
    /// A kick's steps, as a share of the number of parameters.
    kick: f64,
}

pub fn build(options: &mut Options) -> Built {
    Ok(Walkers::of(IteratedSearch {
        climb: Climb::from_options(options, true)?,
        patience: options.count("no_improvement", 1..=u64::MAX)?.unwrap_or(50),
        kick: options.number("random_walk", 0.3, 0.0..=10.0)?,
    }))
}

impl Walk for IteratedSearch {
    async fn walk(self, mut walker: Walker, start: Config) {
        let steps = ((self.kick * start.0.len() as f64) as usize).max(1);
        let mut best = self.climb.from(&mut walker, start).await;
        let mut failures = 0;
        while failures < self.patience {
            let mut kicked = best.0.clone();
            for _ in 0..steps {
                kicked = moves::mutate(&walker.space, &kicked, &mut walker.random);
            }
            let optimum = self.climb.from(&mut walker, kicked).await;
            (best, failures) = if optimum.1 < best.1 { (optimum, 0) } else { (best, failures + 1) };
        }
    }

    fn default_budget(&self) -> u64 {
        climbing::DEFAULT_BUDGET
    }
}

//! Simulated annealing. All chains share one schedule, which is fitted to the budget.

use rand::RngExt;

use super::Built;
use crate::search::evaluations::FAILED;
use crate::search::moves;
use crate::search::options::Options;
use crate::search::walkers::{Walk, Walker, Walkers};
use crate::task::Config;

/// For each parameter, the chance that a move also takes one jump to any value.
const JUMP_CHANCE: f64 = 0.2;

#[derive(Clone)]
struct Annealing {
    /// Temperatures are shares of the current cost, so they suit any unit.
    hot: f64,
    cold: f64,
    cooling: f64,
    moves_per_temperature: u64,
}

pub fn build(options: &mut Options) -> Built {
    let hot = options.number("T", 0.1, 1e-12..=1e12)?;
    Ok(Walkers::of(Annealing {
        hot,
        cold: options.number("T_min", hot.min(1e-4), 1e-18..=hot)?,
        cooling: options.number("alpha", 0.9975, 1e-6..=0.999_999_9)?,
        moves_per_temperature: options.count("maxiter", 1..=1_000_000)?.unwrap_or(1),
    }))
}

impl Walk for Annealing {
    async fn walk(self, mut walker: Walker, mut here: Config) {
        let axes = moves::axes(&walker.space).len();
        let mut cost = walker.cost(&here).await;
        for step in 0u64.. {
            let progress = walker.progress().unwrap_or(step as f64 / self.default_budget() as f64);
            if progress > 1.0 {
                return;
            }
            let temperature = self.hot * (self.cold / self.hot).powf(progress);
            let mut next = moves::nudge(&walker.space, &here, &mut walker.random);
            for _ in 0..axes.min(10) {
                if walker.random.random_bool(JUMP_CHANCE) {
                    next = moves::mutate(&walker.space, &next, &mut walker.random);
                }
            }
            let next_cost = walker.cost(&next).await;
            let chance = ((cost - next_cost) / cost.abs() / temperature).exp();
            if cost == FAILED || next_cost <= cost || walker.random.random::<f64>() < chance {
                (here, cost) = (next, next_cost);
            }
        }
    }

    fn default_budget(&self) -> u64 {
        let temperatures = ((self.cold / self.hot).ln() / self.cooling.ln()).ceil() as u64;
        temperatures.max(1).saturating_mul(self.moves_per_temperature)
    }
}

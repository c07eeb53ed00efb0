//! The results that a model learns from, in bounded number.

use rand::seq::SliceRandom;

use crate::search::evaluations::Random;
use crate::task::Config;

/// The most results kept. The model's run time grows with the cube of this.
const MAX_KEPT: usize = 224;

#[derive(Default)]
pub struct History {
    kept: Vec<(Config, f64)>,
    seen: u64,
}

impl History {
    pub fn push(&mut self, config: &Config, cost: f64, random: &mut Random) {
        self.kept.push((config.clone(), cost));
        self.seen += 1;
        if self.kept.len() > 16 * MAX_KEPT {
            self.select(random);
        }
    }

    /// All results so far, dropped ones included.
    pub fn seen(&self) -> u64 {
        self.seen
    }

    /// Best first. Where there are too many, the best and a sample of the others remain.
    pub fn select(&mut self, random: &mut Random) -> &[(Config, f64)] {
        let by_cost = |a: &(Config, f64), b: &(Config, f64)| a.1.total_cmp(&b.1);
        self.kept.sort_by(by_cost);
        if self.kept.len() > MAX_KEPT {
            self.kept[MAX_KEPT / 3..].shuffle(random);
            self.kept.truncate(MAX_KEPT);
            self.kept.sort_by(by_cost);
        }
        &self.kept
    }

    /// Each cost's rank as a quantile of the normal distribution. That limits the effect of extreme
    /// values, puts failures last, and makes the objective's unit and sign irrelevant.
    pub fn scores(costs: &[f64]) -> Vec<f32> {
        let mut order: Vec<usize> = (0..costs.len()).collect();
        order.sort_by(|&a, &b| costs[a].total_cmp(&costs[b]));
        let mut scores = vec![0.0; costs.len()];
        let mut below = 0;
        for tied in order.chunk_by(|&a, &b| costs[a] == costs[b]) {
            let share = (below as f32 + tied.len() as f32 / 2.0) / costs.len() as f32;
            // Tukey's lambda distribution, which at 0.14 is close to the normal.
            let score = 4.91 * (share.powf(0.14) - (1.0 - share).powf(0.14));
            tied.iter().for_each(|&at| scores[at] = score);
            below += tied.len();
        }
        scores
    }
}

//! A local minimiser, started again elsewhere each time it converges.

use super::Built;
use crate::search::minimizers::Minimizer;
use crate::search::options::Options;
use crate::search::walkers::{Walk, Walker, Walkers};
use crate::search::{climbing, moves};
use crate::task::Config;

#[derive(Clone)]
struct Minimize(Minimizer);

pub fn build(options: &mut Options) -> Built {
    Ok(Walkers::of(Minimize(Minimizer::from_options(options, Minimizer::QuasiNewton)?)))
}

impl Walk for Minimize {
    async fn walk(self, mut walker: Walker, start: Config) {
        let start = (moves::point_of(&walker.space, &start), walker.cost(&start).await);
        self.0.descend(&mut walker, start).await;
    }

    fn default_budget(&self) -> u64 {
        climbing::DEFAULT_BUDGET
    }
}

//! The Pareto front. With one objective it holds the best configuration alone.

use crate::spec::Config;

#[derive(Default)]
pub struct Front(Vec<(Config, Vec<f64>)>);

/// Whether `a` is at least as good as `b` in every objective.
pub fn covers(a: &[f64], b: &[f64]) -> bool {
    a.iter().zip(b).all(|(a, b)| a <= b)
}

impl Front {
    /// Returns whether the result joined the front.
    pub fn offer(&mut self, config: &Config, costs: &[f64]) -> bool {
        if self.0.iter().any(|(_, member)| covers(member, costs)) {
            return false;
        }
        self.0.retain(|(_, member)| !covers(costs, member));
        let place = self.0.partition_point(|(_, member)| member.as_slice() < costs);
        self.0.insert(place, (config.clone(), costs.to_vec()));
        true
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn configs(&self) -> Vec<Config> {
        self.0.iter().map(|(config, _)| config.clone()).collect()
    }
}

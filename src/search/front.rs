//! The costs on the Pareto front, which say what counts as an improvement.

/// With one objective it holds the lowest cost alone.
#[derive(Default)]
pub struct Front(Vec<Vec<f64>>);

/// Whether `a` is at least as good as `b` in every objective.
pub fn covers(a: &[f64], b: &[f64]) -> bool {
    a.iter().zip(b).all(|(a, b)| a <= b)
}

impl Front {
    /// Returns whether the costs joined the front.
    pub fn offer(&mut self, costs: &[f64]) -> bool {
        if self.0.iter().any(|member| covers(member, costs)) {
            return false;
        }
        self.0.retain(|member| !covers(costs, member));
        self.0.push(costs.to_vec());
        true
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

//! Local minimisers from continuous optimisation, on coordinates that count a parameter's values.
//!
//! Each stops when its steps shrink below one value.

mod gradient;
mod linear_model;
mod nelder_mead;
mod powell;

use super::SearchError;
use super::options::Options;
use super::walkers::Walker;

/// A point and its cost.
pub type Visit = (Vec<f64>, f64);

#[derive(Clone, Copy, PartialEq)]
pub enum Minimizer {
    QuasiNewton,
    ConjugateGradient,
    NelderMead,
    Powell,
    LinearModel,
}

impl Minimizer {
    /// Reads SciPy's method names. Five are the same here, with only bounds and no exact
    /// derivatives.
    pub fn from_options(options: &mut Options, default: Self) -> Result<Self, SearchError> {
        let mut choices = [
            ("L-BFGS-B", Self::QuasiNewton),
            ("BFGS", Self::QuasiNewton),
            ("SLSQP", Self::QuasiNewton),
            ("TNC", Self::QuasiNewton),
            ("trust-constr", Self::QuasiNewton),
            ("CG", Self::ConjugateGradient),
            ("Nelder-Mead", Self::NelderMead),
            ("Powell", Self::Powell),
            ("COBYLA", Self::LinearModel),
        ];
        choices.sort_by_key(|&(_, method)| method != default);
        options.choice("method", &choices)
    }

    /// Never ends at a higher cost than it starts from.
    pub async fn descend(self, walker: &mut Walker, start: Visit) -> Visit {
        match self {
            Self::QuasiNewton => gradient::quasi_newton(walker, start).await,
            Self::ConjugateGradient => gradient::conjugate(walker, start).await,
            Self::NelderMead => nelder_mead::descend(walker, start).await,
            Self::Powell => powell::descend(walker, start).await,
            Self::LinearModel => linear_model::descend(walker, start).await,
        }
    }
}

/// `from + scale * direction`.
fn along(from: &[f64], direction: &[f64], scale: f64) -> Vec<f64> {
    from.iter().zip(direction).map(|(from, direction)| from + scale * direction).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn longest(vector: &[f64]) -> f64 {
    vector.iter().fold(0.0, |longest, part| part.abs().max(longest))
}

/// The point moved along one axis, the other way where there is no room.
fn displaced(point: &[f64], axis: usize, distance: f64, extent: f64) -> Vec<f64> {
    let mut moved = point.to_vec();
    let room_above = extent - point[axis];
    let rises = room_above >= distance || room_above >= point[axis];
    moved[axis] = (point[axis] + if rises { distance } else { -distance }).clamp(0.0, extent);
    moved
}

/// The rise in cost for each step of distance. A failure counts as twice the cost.
fn slope(cost: f64, other: f64, distance: f64) -> f64 {
    let slope = if other.is_finite() { other - cost } else { cost.abs() } / distance;
    if slope.is_finite() { slope } else { 0.0 }
}

/// The best of these points, if it costs less than `cost`.
fn best_below(points: Vec<Vec<f64>>, costs: Vec<f64>, cost: f64) -> Option<Visit> {
    points.into_iter().zip(costs).min_by(|a, b| a.1.total_cmp(&b.1)).filter(|best| best.1 < cost)
}

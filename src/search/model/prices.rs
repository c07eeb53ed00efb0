//! Predicts how long candidates take to evaluate, so that a slow one needs a larger expected gain.
//!
//! The model is least certain where parameters have their smallest or largest values, and the
//! largest tiles are slow to compile. Without this, the model would start those first and wait
//! longest for them.

use super::cholesky::dot;
use crate::search::Features;
use crate::spec::SpaceSpec;
use crate::task::TimeModel;

/// Evaluations up to this long count as equal, since their differences are mostly noise.
const LEAST_SECONDS: f64 = 0.1;

pub struct Prices {
    /// The initial slopes. They assume that time is proportional to each thread's work, because the
    /// compiler unrolls that work.
    hunch: Vec<f32>,
    /// The features of a typical configuration.
    typical: Vec<f32>,
    /// A model of the measured times divided by the times that `hunch` predicts.
    correction: TimeModel,
}

/// The logarithm of a time, as a linear function of the features. The default makes all times
/// equal.
#[derive(Default)]
pub struct Tariff {
    pub slopes: Vec<f32>,
    /// A typical candidate's value. It is the lower limit, so that being quick earns no bonus.
    pub least: f32,
}

impl Prices {
    pub fn new(features: &Features, spec: &SpaceSpec) -> Self {
        Self {
            hunch: features.work_slopes(spec),
            typical: features.means(),
            correction: TimeModel::default(),
        }
    }

    pub fn observe(&mut self, features: impl FnOnce() -> Vec<f32>, seconds: f64) {
        if self.correction.wants_more() {
            let features = features();
            let expected = dot(&self.hunch, &features) - dot(&self.hunch, &self.typical);
            let corrected = seconds.max(LEAST_SECONDS) / f64::from(expected).exp();
            self.correction.observe(&features, corrected);
        }
    }

    pub fn tariff(&self) -> Tariff {
        let mut slopes = self.hunch.clone();
        let corrections = self.correction.slopes();
        slopes.iter_mut().zip(corrections).for_each(|(slope, &more)| *slope += more as f32);
        Tariff { least: dot(&slopes, &self.typical), slopes }
    }
}

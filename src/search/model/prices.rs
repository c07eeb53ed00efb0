//! How long candidates should take to evaluate, so that the slowest must promise more.
//!
//! Doubt is greatest in the corners of a space, and one corner tends to hold the largest tiles.
//! Left to itself, the model would give those the first cores, and wait longest for them.

use super::cholesky::dot;
use crate::search::Features;
use crate::spec::SpaceSpec;
use crate::task::TimeModel;

/// Evaluations up to this long count as equal, since their differences are mostly noise.
const LEAST_SECONDS: f64 = 0.1;

pub struct Prices {
    /// That the time is in proportion to each thread's work, since that is what gets unrolled.
    hunch: Vec<f32>,
    /// The features of a typical configuration.
    typical: Vec<f32>,
    /// Of the times, with the hunch divided out.
    correction: TimeModel,
}

/// The logarithm of a time, as a linear function of the features. The default makes all alike.
#[derive(Default)]
pub struct Tariff {
    pub slopes: Vec<f32>,
    /// A quick candidate is no better for that, so none costs less than a typical one.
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

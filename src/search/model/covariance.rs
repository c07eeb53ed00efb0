//! The covariance between two configurations' scores, and how it is fitted to results.

use super::Point;
use super::cholesky::{Cholesky, dot};

/// The variance of an offset common to all scores.
const OFFSET: f32 = 0.2;

#[derive(Clone, Copy)]
pub enum Shape {
    Matern32,
    Matern52,
    Gaussian,
}

#[derive(Clone)]
pub struct Covariance {
    shape: Shape,
    /// For each feature, one over its length scale squared.
    pub weights: Vec<f32>,
    signal: f32,
    noise: f32,
    /// The weights, signal and noise as they are being fitted.
    settings: Vec<Setting>,
}

/// The logarithm of a hyperparameter, with a normal prior.
#[derive(Clone)]
struct Setting {
    value: f32,
    centre: f32,
    deviation: f32,
    stride: f32,
    last_slope: f32,
}

/// Close to `exp(-x)`, in operations that vectorise.
#[inline]
fn decay(x: f32) -> f32 {
    let x = x.min(20.0) / 16.0;
    let mut root = 1.0 + x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0))));
    for _ in 0..4 {
        root *= root;
    }
    1.0 / root
}

/// One feature's term in a squared distance. The linear part keeps close values apart, because a
/// kernel's time does not change smoothly with its parameters.
#[inline]
pub fn gap(difference: f32) -> f32 {
    difference.abs() * (0.25 + 0.75 * difference.abs())
}

/// For each feature, its value at every point.
pub fn columns(points: &[Point], features: usize) -> Vec<Vec<f32>> {
    (0..features).map(|feature| points.iter().map(|point| point[feature]).collect()).collect()
}

impl Shape {
    /// Turns squared distances into correlations.
    #[inline]
    fn correlate(self, squares: &mut [f32]) {
        match self {
            Self::Matern32 => squares.iter_mut().for_each(|square| {
                let far = (3.0 * *square).sqrt();
                *square = (1.0 + far) * decay(far);
            }),
            Self::Matern52 => squares.iter_mut().for_each(|square| {
                let far = (5.0 * *square).sqrt();
                *square = (1.0 + far + far * far / 3.0) * decay(far);
            }),
            Self::Gaussian => squares.iter_mut().for_each(|square| *square = decay(*square / 2.0)),
        }
    }

    /// The correlation's derivative by the squared distance.
    fn slope(self, square: f32) -> f32 {
        match self {
            Self::Matern32 => -1.5 * decay((3.0 * square).sqrt()),
            Self::Matern52 => {
                let far = (5.0 * square).sqrt();
                -5.0 / 6.0 * (1.0 + far) * decay(far)
            }
            Self::Gaussian => -0.5 * decay(square / 2.0),
        }
    }
}

impl Covariance {
    /// `length_scale` applies to sixteen features of importance 1. With more, each gets less
    /// weight.
    pub fn new(shape: Shape, importances: &[f32], length_scale: f32) -> Self {
        let weight =
            16.0 / importances.iter().sum::<f32>().max(8.0) / (length_scale * length_scale);
        let weights = importances.iter().map(|importance| Setting::new(weight * importance, 1.0));
        let (signal, noise) = (Setting::new(1.0, 0.7), Setting::new(0.02, 1.0));
        let settings = weights.chain([signal, noise]).collect();
        let mut covariance = Self { shape, weights: Vec::new(), signal: 0.0, noise: 0.0, settings };
        covariance.apply_settings();
        covariance
    }

    /// The prior variance of a score.
    pub fn variance(&self) -> f32 {
        self.signal + OFFSET
    }

    /// The squared distances from a point to the first `count` of those in the columns.
    pub fn squares(&self, point: &[f32], columns: &[Vec<f32>], count: usize) -> Vec<f32> {
        let mut squares = vec![0.0; count];
        for ((column, own), weight) in columns.iter().zip(point).zip(&self.weights) {
            let pairs = squares.iter_mut().zip(column);
            pairs.for_each(|(square, other)| *square += weight * gap(own - other));
        }
        squares
    }

    /// Turns squared distances into covariances.
    #[inline]
    pub fn of_squares(&self, squares: &mut [f32]) {
        self.shape.correlate(squares);
        squares.iter_mut().for_each(|part| *part = self.signal * *part + OFFSET);
    }

    /// Adds a point to the factor of those before it.
    pub fn extend(&self, factor: &mut Cholesky, earlier: &[Point], point: &[f32]) {
        let square = |other: &Point| -> f32 {
            let parts = point.iter().zip(other.iter()).zip(&self.weights);
            parts.map(|((a, b), weight)| weight * gap(a - b)).sum()
        };
        self.extend_by_squares(factor, earlier.iter().map(square).collect());
    }

    fn extend_by_squares(&self, factor: &mut Cholesky, mut squares: Vec<f32>) {
        self.of_squares(&mut squares);
        factor.push(squares, self.variance() + self.noise, self.noise);
    }

    pub fn factor(&self, points: &[Point]) -> Cholesky {
        let mut factor = Cholesky::default();
        for (at, point) in points.iter().enumerate() {
            self.extend(&mut factor, &points[..at], point);
        }
        factor
    }

    /// Climbs the posterior of the hyperparameters from where they are.
    pub fn fit(&mut self, points: &[Point], scores: &[f32], steps: usize) {
        let columns = columns(points, self.weights.len());
        self.settings.iter_mut().for_each(Setting::loosen);
        for _ in 0..steps {
            let slopes = self.likelihood_slopes(points, &columns, scores);
            self.settings.iter_mut().zip(slopes).for_each(|(setting, slope)| setting.climb(slope));
            self.apply_settings();
        }
    }

    /// The log likelihood's derivative by each setting.
    fn likelihood_slopes(
        &self,
        points: &[Point],
        columns: &[Vec<f32>],
        scores: &[f32],
    ) -> Vec<f32> {
        let mut factor = Cholesky::default();
        let mut distances = Vec::new();
        for (at, point) in points.iter().enumerate() {
            let squares = self.squares(point, columns, at);
            self.extend_by_squares(&mut factor, squares.clone());
            distances.push(squares);
        }
        let solved = factor.solve(scores.to_vec());
        let mut slopes = vec![0.0; columns.len()];
        let (mut by_signal, mut by_noise) = (0.0, 0.0);
        let mut gaps = Vec::new();
        for (at, (mut pull, mut squares)) in factor.inverse().into_iter().zip(distances).enumerate()
        {
            pull.iter_mut()
                .zip(&solved)
                .for_each(|(part, other)| *part = solved[at] * other - *part);
            let pulls = squares.iter().zip(&pull);
            let steep: Vec<f32> =
                pulls.map(|(&square, pull)| pull * self.shape.slope(square)).collect();
            for (slope, column) in slopes.iter_mut().zip(columns) {
                let own = column[at];
                gaps.clear();
                gaps.extend(column[..at].iter().map(|other| gap(own - other)));
                *slope += dot(&steep, &gaps);
            }
            self.shape.correlate(&mut squares);
            by_signal += self.signal * (dot(&squares, &pull) + pull[at] / 2.0);
            by_noise += self.noise * pull[at] / 2.0;
        }
        slopes.iter_mut().zip(&self.weights).for_each(|(slope, w)| *slope *= self.signal * w);
        slopes.extend([by_signal, by_noise]);
        slopes
    }

    fn apply_settings(&mut self) {
        /// Keeps the factor well conditioned in single precision.
        const LEAST_NOISE: f32 = 2e-3;
        self.weights = self.settings.iter().map(|setting| setting.value.exp()).collect();
        self.noise = self.weights.pop().unwrap_or(1.0).max(LEAST_NOISE);
        self.signal = self.weights.pop().unwrap_or(1.0);
    }
}

impl Setting {
    fn new(expected: f32, deviation: f32) -> Self {
        Self {
            value: expected.ln(),
            centre: expected.ln(),
            deviation,
            stride: 0.0,
            last_slope: 0.0,
        }
    }

    fn loosen(&mut self) {
        self.stride = self.stride.max(0.15 * self.deviation);
        self.last_slope = 0.0;
    }

    /// A step of Rprop, which needs only the slope's sign.
    fn climb(&mut self, likelihood_slope: f32) {
        let slope = likelihood_slope - (self.value - self.centre) / self.deviation.powi(2);
        let agreement = slope * self.last_slope;
        if agreement > 0.0 {
            self.stride = (self.stride * 1.2).min(self.deviation / 2.0);
        } else if agreement < 0.0 {
            self.stride /= 2.0;
        }
        if slope.is_normal() {
            let reach = 3.0 * self.deviation;
            let moved = self.value + self.stride.copysign(slope);
            (self.value, self.last_slope) =
                (moved.clamp(self.centre - reach, self.centre + reach), slope);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slopes_match_differences_of_the_likelihood() {
        let points: Vec<Point> =
            (0..12u8).map(|at| [f32::from(at) / 12.0, f32::from(at % 5) / 5.0].into()).collect();
        let scores: Vec<f32> = points.iter().map(|p| (5.0 * p[0]).sin() + p[1]).collect();
        for shape in [Shape::Matern32, Shape::Matern52, Shape::Gaussian] {
            let start = Covariance::new(shape, &[1.0, 1.0], 1.0);
            let likelihood = |setting: usize, change| {
                let mut moved = start.clone();
                moved.settings[setting].value += change;
                moved.apply_settings();
                let factor = moved.factor(&points);
                let volume: f32 = factor.rows().iter().map(|row| row[row.len() - 1].ln()).sum();
                -dot(&scores, &factor.solve(scores.clone())) / 2.0 - volume
            };
            let slopes = start.likelihood_slopes(&points, &columns(&points, 2), &scores);
            for (setting, slope) in slopes.into_iter().enumerate() {
                let difference = (likelihood(setting, 0.1) - likelihood(setting, -0.1)) / 0.2;
                assert!((slope - difference).abs() < 0.03, "{setting}: {slope} and {difference}");
            }
        }
    }
}

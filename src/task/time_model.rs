//! Predicts how long tasks take.

use nalgebra::{DMatrix, DVector};

const RIDGE: f64 = 0.05;
const MOST_OBSERVATIONS: u64 = 8192;

/// Ridge regression of the logarithm of a time. Times are products of their causes, such as a
/// tile's width and its height, so their logarithms add up.
#[derive(Debug, Default)]
pub struct TimeModel {
    /// Sums over the observations, each of which ends in a constant 1.
    products: Option<(DMatrix<f64>, DVector<f64>)>,
    squares: f64,
    count: u64,
    seconds: f64,
    range: (f64, f64),
    weights: Vec<f64>,
    fitted_at: u64,
    /// The share of the variance that the fit explains, adjusted for the number of features.
    explained: f64,
    residual: f64,
}

impl TimeModel {
    pub fn wants_more(&self) -> bool {
        self.count < MOST_OBSERVATIONS
    }

    /// Returns whether the predictions changed.
    pub fn observe(&mut self, features: &[f32], seconds: f64) -> bool {
        let width = features.len() + 1;
        let (gram, moments) = self
            .products
            .get_or_insert_with(|| (DMatrix::zeros(width, width), DVector::zeros(width)));
        if moments.len() != width || !seconds.is_finite() {
            return false;
        }
        let log = seconds.max(1e-4).ln();
        let row: Vec<f64> = features.iter().map(|&x| f64::from(x)).chain([1.0]).collect();
        for (column, &factor) in gram.as_mut_slice().chunks_mut(width).zip(&row) {
            column.iter_mut().zip(&row).for_each(|(sum, x)| *sum += x * factor);
        }
        moments.as_mut_slice().iter_mut().zip(&row).for_each(|(sum, x)| *sum += x * log);
        self.range = match self.count {
            0 => (log, log),
            _ => (self.range.0.min(log), self.range.1.max(log)),
        };
        self.squares += log * log;
        self.seconds += seconds;
        self.count += 1;
        let stale = self.count >= 4 && self.count * 5 >= self.fitted_at * 6;
        stale && self.fit().is_some()
    }

    pub fn fit(&mut self) -> Option<()> {
        let (gram, moments) = self.products.as_ref().filter(|_| self.count > 1)?;
        let constant = moments.len() - 1;
        let mut penalised = gram.clone();
        for feature in 0..constant {
            penalised[(feature, feature)] += RIDGE;
        }
        let weights = penalised.cholesky()?.solve(moments);
        let count = self.count as f64;
        let varying = (0..constant)
            .filter(|&at| gram[(at, at)] - gram[(at, constant)].powi(2) / count > 1e-9)
            .count();
        let total = (self.squares - moments[constant].powi(2) / count) / (count - 1.0);
        let left = (self.squares - weights.dot(moments)).max(0.0);
        self.residual = (left / (count - 1.0 - varying as f64).max(1.0)).min(total.max(0.0));
        self.explained = if total > 1e-9 { 1.0 - self.residual / total } else { 0.0 };
        self.weights = weights.as_slice().to_vec();
        self.fitted_at = self.count;
        Some(())
    }

    pub fn is_informative(&self) -> bool {
        self.count >= 6 && self.explained > 0.5
    }

    /// The rise in the logarithm for each feature; none before the first fit.
    pub fn slopes(&self) -> &[f64] {
        self.weights.split_last().map_or(&[], |(_, slopes)| slopes)
    }

    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.seconds / self.count as f64)
    }

    /// The expected time, in seconds.
    pub fn predict(&self, features: &[f32]) -> Option<f64> {
        let Some(constant) = self.weights.last() else { return self.mean() };
        let terms = self.weights.iter().zip(features).map(|(weight, &x)| weight * f64::from(x));
        // Far beyond what was seen, the prediction is only useful for sorting.
        let log = (terms.sum::<f64>() + constant).min(self.range.1 + 3.0).max(self.range.0 - 3.0);
        Some((log + self.residual / 2.0).exp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn learns_a_product_of_causes() {
        let mut model = TimeModel::default();
        assert_eq!(model.predict(&[0.0, 0.0]), None);
        for step in 0..60u16 {
            let (x, y) = (f32::from(step % 5) / 4.0, f32::from(step % 3) / 2.0);
            model.observe(&[x, y], 0.5 * 8f64.powf(x.into()) * 2f64.powf(y.into()));
        }
        assert!(model.is_informative());
        let predicted = model.predict(&[1.0, 1.0]).unwrap();
        assert!((predicted / 8.0 - 1.0).abs() < 0.05, "{predicted}");
    }

    #[test]
    fn noise_is_not_taken_for_a_pattern() {
        let mut model = TimeModel::default();
        for step in 0..60u16 {
            model.observe(&[f32::from(step) / 60.0], if step % 2 == 0 { 1.0 } else { 2.0 });
        }
        assert!(!model.is_informative());
    }
}

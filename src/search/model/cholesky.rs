//! A Cholesky factor that grows one row at a time. General libraries copy the matrix for that.

/// The lower triangle, row by row.
#[derive(Default)]
pub struct Cholesky(Vec<Vec<f32>>);

/// Summed in lanes, which lets the compiler use vector instructions.
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let length = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..length].as_chunks::<8>(), b[..length].as_chunks::<8>());
    let mut lanes = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..8 {
            lanes[lane] += a[lane] * b[lane];
        }
    }
    lanes.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

/// Adds `scale * from` to the start of `to`.
pub fn add_scaled(to: &mut [f32], from: &[f32], scale: f32) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to += scale * from);
}

impl Cholesky {
    /// Takes the new point's covariances with the earlier ones, and its own variance. Rounding
    /// could make the pivot negative, but the noise in that variance is a floor for it.
    pub fn push(&mut self, mut row: Vec<f32>, variance: f32, noise: f32) {
        self.solve_lower(&mut row);
        row.push((variance - dot(&row, &row)).max(noise).sqrt());
        self.0.push(row);
    }

    pub fn rows(&self) -> &[Vec<f32>] {
        &self.0
    }

    /// Multiplies by the inverse of the factored matrix.
    pub fn solve(&self, mut vector: Vec<f32>) -> Vec<f32> {
        self.solve_lower(&mut vector);
        for (at, row) in self.0.iter().enumerate().rev() {
            vector[at] /= row[at];
            let solved = vector[at];
            add_scaled(&mut vector[..at], row, -solved);
        }
        vector
    }

    /// The lower triangle of the factored matrix's inverse.
    pub fn inverse(&self) -> Vec<Vec<f32>> {
        let mut inverted: Vec<Vec<f32>> = Vec::new();
        for (at, row) in self.0.iter().enumerate() {
            let mut next = vec![0.0; at + 1];
            inverted.iter().zip(row).for_each(|(above, &part)| add_scaled(&mut next, above, -part));
            next[at] = 1.0;
            next.iter_mut().for_each(|part| *part /= row[at]);
            inverted.push(next);
        }
        let product = (0..inverted.len()).map(|at| {
            let mut row = vec![0.0; at + 1];
            inverted[at..].iter().for_each(|below| add_scaled(&mut row, below, below[at]));
            row
        });
        product.collect()
    }

    fn solve_lower(&self, vector: &mut [f32]) {
        for (at, row) in self.0.iter().enumerate() {
            vector[at] = (vector[at] - dot(&row[..at], vector)) / row[at];
        }
    }
}

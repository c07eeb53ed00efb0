//! The Gaussian process behind `bayes_opt`. Less is better, in costs and in scores.

mod acquisition;
mod candidates;
mod cholesky;
mod covariance;
mod forecast;
mod guide;
mod history;
mod trend;

pub use acquisition::Acquisition;
pub use candidates::Candidates;
pub use covariance::{Covariance, Shape};
pub use forecast::Forecast;
pub use guide::Hints;
pub use history::History;
pub use trend::Trend;

/// A configuration's features.
pub type Point = std::rc::Rc<[f32]>;

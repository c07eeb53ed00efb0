//! The Gaussian process behind `bayes_opt`. Less is better, in costs and in scores.
//!
//! `history` turns results into scores, and `candidates` configurations into points. The
//! `posterior` predicts a score as a `trend` plus what its `covariance` makes of nearby results;
//! `acquisition` weighs that against `prices`. A `guide` is the same model of another run.

mod acquisition;
mod candidates;
mod cholesky;
mod covariance;
mod guide;
mod history;
mod posterior;
mod prices;
mod trend;

pub use acquisition::Acquisition;
pub use candidates::Candidates;
pub use covariance::{Covariance, Shape};
pub use guide::Hints;
pub use history::History;
pub use posterior::Posterior;
pub use prices::{Prices, Tariff};
pub use trend::Trend;

/// A configuration's features.
pub type Point = std::rc::Rc<[f32]>;

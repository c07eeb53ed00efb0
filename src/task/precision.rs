//! What the search and the finals agree on about measuring.

/// No launch is spent on a difference below this fraction: it is a tie.
pub const RESOLUTION: f64 = 0.01;
/// Three measurements that agree within this fraction need no fourth.
pub const CONFIRMATION: f64 = RESOLUTION / 4.0;
/// From this many ms, launches are the main cost of a trial, and one launch is a usable time.
pub const LONG_LAUNCH: f64 = 10.0;

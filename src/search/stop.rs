//! Why a search ends.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stop {
    Exhausted,
    Budget(u64),
    Target(f64),
    Patience(u64),
    /// The space is too large to list, and looking for another of its points failed.
    NoneFound,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exhausted => write!(f, "every configuration was evaluated"),
            Self::Budget(1) => write!(f, "the budget of 1 evaluation was spent"),
            Self::Budget(budget) => write!(f, "the budget of {budget} evaluations was spent"),
            Self::Target(value) => write!(f, "the target of {value} was reached"),
            Self::Patience(count) => write!(f, "no improvement in {count} evaluations"),
            Self::NoneFound => write!(
                f,
                "it is incomplete, and may have missed valid configurations, because the space is \
                 too large and sparse to go through"
            ),
        }
    }
}

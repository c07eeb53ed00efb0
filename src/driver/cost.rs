//! The time that tasks take, or are expected to.

use std::ops::{Add, Mul};

use crate::task::Timeline;

/// Seconds in a compiler and in a slot.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cost {
    pub compile: f64,
    pub run: f64,
}

impl Cost {
    pub fn of(timeline: &Timeline) -> Self {
        let seconds = |span: Option<crate::task::Span>| span.map_or(0.0, |span| span.seconds);
        Self { compile: seconds(timeline.compile).max(0.0), run: seconds(timeline.run).max(0.0) }
    }

    pub fn total(self) -> f64 {
        self.compile + self.run
    }

    /// The wall time of this work when compiling and running overlap. With no compilers, the slots
    /// also compile.
    pub fn wall_time(self, slots: u32, compilers: u32) -> f64 {
        let slots = f64::from(slots.max(1));
        match compilers {
            0 => self.total() / slots,
            _ => (self.compile / f64::from(compilers)).max(self.run / slots),
        }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { compile: self.compile + other.compile, run: self.run + other.run }
    }
}

impl Mul<f64> for Cost {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self { compile: self.compile * factor, run: self.run * factor }
    }
}

/// A shorter task is mostly overhead, so sorting by duration gains nothing.
pub const TINY_SECONDS: f64 = 0.005;

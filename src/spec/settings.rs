//! What a spec says about goals, searching and measuring.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Background;
use crate::expr::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Minimize,
    Maximize,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Objective {
    /// `time`, a metric or a reading.
    pub name: String,
    pub direction: Direction,
}

impl Objective {
    /// Turns a value into a cost, of which less is always better, and a cost back into a value.
    pub fn cost(&self, value: f64) -> f64 {
        match self.direction {
            Direction::Minimize => value,
            Direction::Maximize => -value,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StrategySpec {
    /// Lower case. With none, the search chooses.
    pub name: Option<String>,
    pub options: BTreeMap<String, Value>,
    pub seed: Option<u64>,
    pub max_evaluations: Option<u64>,
    pub time_limit: Option<Duration>,
    /// Stop once the first objective is at least this good.
    pub target: Option<f64>,
    /// Stop after this many evaluations with no improvement.
    pub patience: Option<u64>,
}

/// The state of the GPU's L2 cache when a timed launch begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheState {
    #[default]
    Warm,
    Cold,
}

/// A reading that costs extra time, and so is taken only when asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observer {
    /// Watts.
    Power,
    /// Joules for one launch.
    Energy,
    /// MHz.
    CoreClock,
    /// MHz.
    MemoryClock,
    /// Degrees Celsius.
    Temperature,
}

impl Observer {
    /// That of its reading.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Power => "power",
            Self::Energy => "energy",
            Self::CoreClock => "core_clock",
            Self::MemoryClock => "memory_clock",
            Self::Temperature => "temperature",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Measuring {
    /// Take exactly this many samples. With none, a kernel is sampled until its time is steady
    /// and a command runs once.
    pub iterations: Option<u32>,
    pub cache: CacheState,
    pub observers: Vec<Observer>,
    /// How many of the best to measure again at the end; 0 turns that off.
    pub finalists: Option<u32>,
    pub timeout: Duration,
    pub compile_timeout: Duration,
    /// Of a command and its build step.
    pub background: Background,
}

//! What a spec says about goals, searching and measuring.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::expr::Value;
use crate::task::Background;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Minimize,
    Maximize,
}

impl Direction {
    /// The objectives whose direction Kernel Tuner knows by name.
    pub fn usual(name: &str) -> Option<Self> {
        match name {
            "time" | "energy" | "cost" | "loss" => Some(Self::Minimize),
            "fitness" | "GFLOP/s" | "TFLOP/s" | "GB/s" | "TB/s" | "GFLOPS/W" | "TFLOPS/W"
            | "GFLOP/J" | "TFLOP/J" => Some(Self::Maximize),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Objective {
    /// `time`, a metric or a reading.
    pub name: String,
    pub direction: Direction,
}

impl Objective {
    /// Converts a value to a cost, which is always minimized. It also converts a cost back to a
    /// value.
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
    /// The name of its reading.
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
    /// Applies to a command and its build step.
    pub background: Background,
}

//! Predicts each configuration's cost, and queues those still to come with the longest first.

use rand::SeedableRng;
use rand::seq::SliceRandom;

use crate::driver::cost::{Cost, TINY_SECONDS};
use crate::driver::history::MOST_TIMINGS;
use crate::search::Features;
use crate::space::Space;
use crate::task::{Config, TimeModel};

/// Only a run's last tasks, at most this many, are sorted. The order of earlier ones does not
/// matter.
pub const LOOKAHEAD: u64 = 16_384;

pub struct Forecast {
    features: Features,
    /// How many values each parameter has.
    lengths: Vec<f32>,
    compile: TimeModel,
    run: TimeModel,
    /// What this invocation's tasks really took, including cache hits and reused results.
    spent: Cost,
    /// What the models predict for those tasks.
    expected: Cost,
    tasks: u64,
    pub observed: Vec<(Config, Option<f64>, Option<f64>)>,
    /// The next configuration is last.
    queue: Vec<(Config, Cost)>,
    queued: Cost,
    is_sorted: bool,
}

impl Forecast {
    pub fn new(space: &Space) -> Self {
        Self {
            features: Features::new(space),
            lengths: space.spec().parameters.iter().map(|p| p.values.len() as f32).collect(),
            compile: TimeModel::default(),
            run: TimeModel::default(),
            spent: Cost::default(),
            expected: Cost::default(),
            tasks: 0,
            observed: Vec::new(),
            queue: Vec::new(),
            queued: Cost::default(),
            is_sorted: true,
        }
    }

    /// Adds each value's position to the search's features. Those are mostly logarithms, with which
    /// a time could only grow as a power.
    fn features_of(&self, config: &Config) -> Vec<f32> {
        let mut features = self.features.of(config);
        features.extend(config.0.iter().zip(&self.lengths).map(|(&at, length)| at as f32 / length));
        features
    }

    /// Learns from any run's task.
    pub fn learn(&mut self, config: &Config, compile: Option<f64>, run: Option<f64>) {
        let compile = compile.filter(|_| self.compile.wants_more());
        let run = run.filter(|_| self.run.wants_more());
        if compile.or(run).is_none() || self.is_tiny() {
            return;
        }
        let features = self.features_of(config);
        for (model, seconds) in [(&mut self.compile, compile), (&mut self.run, run)] {
            if seconds.is_some_and(|seconds| model.observe(&features, seconds)) {
                self.is_sorted = false;
            }
        }
    }

    /// Learns from a task of this invocation. `compile` is none where the cache had the binary.
    pub fn observe(
        &mut self,
        config: &Config,
        spent: Cost,
        compile: Option<f64>,
        run: Option<f64>,
    ) {
        self.learn(config, compile, run);
        self.tasks += 1;
        self.spent = self.spent + spent;
        self.expected = self.expected + self.predict(config).unwrap_or(spent);
        if self.observed.len() < MOST_TIMINGS && spent.total() > TINY_SECONDS {
            self.observed.push((config.clone(), compile, run));
        }
    }

    fn mean(&self) -> Option<Cost> {
        (self.tasks > 0).then(|| self.spent * (1.0 / self.tasks as f64))
    }

    fn is_tiny(&self) -> bool {
        self.tasks >= 64 && self.mean().is_some_and(|mean| mean.total() < TINY_SECONDS)
    }

    pub fn predict(&self, config: &Config) -> Option<Cost> {
        if self.is_tiny() {
            return None;
        }
        let features = self.features_of(config);
        match (self.compile.predict(&features), self.run.predict(&features)) {
            (None, None) => None,
            (compile, run) => {
                Some(Cost { compile: compile.unwrap_or(0.0), run: run.unwrap_or(0.0) })
            }
        }
    }

    /// The cost of what is queued, and of `others` more.
    pub fn remaining(&self, others: u64) -> Option<Cost> {
        let mean = self.mean()?;
        if self.is_tiny() || self.queued.total() <= 0.0 {
            return Some(mean * (others + self.queue.len() as u64) as f64);
        }
        // The models ignore the cache, so scale their predictions by what this invocation really
        // took.
        let scale = |spent: f64, expected: f64| if expected > 0.0 { spent / expected } else { 1.0 };
        let queued = Cost {
            compile: self.queued.compile * scale(self.spent.compile, self.expected.compile),
            run: self.queued.run * scale(self.spent.run, self.expected.run),
        };
        Some(queued + mean * others as f64)
    }

    /// Shuffles them, so that the first results teach the models about the whole space.
    pub fn enqueue(&mut self, configs: Vec<Config>) {
        self.queue = configs.into_iter().map(|config| (config, Cost::default())).collect();
        self.queue.shuffle(&mut rand_pcg::Pcg64::seed_from_u64(0));
        self.is_sorted = false;
    }

    pub fn queued(&self) -> u64 {
        self.queue.len() as u64
    }

    pub fn pop(&mut self) -> Option<Config> {
        if !std::mem::replace(&mut self.is_sorted, true) && !self.is_tiny() {
            let mut queue = std::mem::take(&mut self.queue);
            for (config, cost) in &mut queue {
                *cost = self.predict(config).unwrap_or_default();
            }
            queue.sort_by(|a, b| a.1.total().total_cmp(&b.1.total()));
            self.queued = queue.iter().fold(Cost::default(), |sum, (_, cost)| sum + *cost);
            self.queue = queue;
        }
        let (config, cost) = self.queue.pop()?;
        self.queued =
            if self.queue.is_empty() { Cost::default() } else { self.queued + cost * -1.0 };
        Some(config)
    }
}

//! Collects results from any format, and turns them into a recording.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::Value as Json;

use super::{Recorded, Recording};
use crate::expr::Value;
use crate::spec::{Direction, Objective, Parameter};
use crate::task::{Config, Outcome};

/// A file with more parameters is not a recording.
const MAX_PARAMETERS: usize = 1000;

#[derive(Default)]
pub struct Table {
    pub device: Option<String>,
    pub name: Option<String>,
    pub objectives: Vec<String>,
    /// For each objective, where the file states it.
    pub directions: Vec<Option<Direction>>,
    pub warnings: Vec<String>,
    /// The file does not list the parameters' values, so they arrive in search order and must be
    /// sorted.
    pub sort_values: bool,
    /// The unit of `time` in ms, if the results state one.
    pub time_unit: Option<f64>,
    names: Vec<String>,
    values: Vec<IndexMap<ValueKey, Value>>,
    entries: IndexMap<Config, Recorded>,
}

/// Equal for values that are equal in Python, such as 1, 1.0 and True.
#[derive(PartialEq, Eq, Hash)]
pub enum ValueKey {
    Whole(i64),
    Other(String),
}

impl ValueKey {
    pub fn of(value: &Value) -> Self {
        let whole = value.truncated().ok().filter(|&whole| value.equals(&Value::Int(whole)));
        whole.map_or_else(|| Self::Other(value.repr()), Self::Whole)
    }
}

impl Table {
    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn declare(&mut self, name: &str, values: &[Json]) {
        if self.names.len() <= MAX_PARAMETERS && !self.names.iter().any(|known| known == name) {
            self.names.push(name.into());
            self.values.push(values.iter().map(keyed).collect());
        }
    }

    /// Takes one value for each parameter. A later result for a configuration replaces an earlier.
    pub fn add(&mut self, values: &[Json], recorded: Recorded) {
        let positions = self.values.iter_mut().zip(values).map(|(known, json)| {
            let (key, value) = keyed(json);
            let entry = known.entry(key);
            let position = entry.index() as u32;
            entry.or_insert(value);
            position
        });
        let config: Config = positions.collect();
        self.entries.insert(config.clone(), Recorded { config, ..recorded });
    }

    /// Takes Kernel Tuner's `objective_higher_is_better`: a boolean, a list, or one for each name.
    pub fn state_directions(&mut self, stated: Option<&Json>) {
        let Some(stated) = stated else { return };
        if self.objectives.is_empty() {
            self.objectives.push("time".into());
        }
        let each = self.objectives.iter().enumerate().map(|(at, name)| {
            let is_higher = stated.get(at).or(stated.get(name)).unwrap_or(stated).as_bool()?;
            Some(if is_higher { Direction::Maximize } else { Direction::Minimize })
        });
        self.directions = each.collect();
    }

    /// Whether a field of a result is one of its metrics.
    pub fn is_metric(&self, name: &str) -> bool {
        const DURATIONS: [&str; 5] = [
            "compile_time",
            "verification_time",
            "benchmark_time",
            "strategy_time",
            "framework_time",
        ];
        name != "time" && (!DURATIONS.contains(&name) || self.objectives.iter().any(|o| o == name))
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut Recorded> {
        self.entries.values_mut()
    }

    pub fn finish(mut self, path: &Path) -> Result<Recording, String> {
        if self.names.len() > MAX_PARAMETERS {
            return Err(format!("it has more than the limit of {MAX_PARAMETERS} parameters"));
        }
        let mut entries: Vec<Recorded> = self.entries.into_values().collect();
        if entries.is_empty() {
            return Err("it holds no results".into());
        }
        let name = self.objectives.first().map_or("time".into(), String::clone);
        let claims_success = entries.iter().any(|entry| entry.outcome == Outcome::Ok);
        entries.iter_mut().for_each(|entry| entry.complete(&name));
        if claims_success && entries.iter().all(|entry| entry.objective.is_none()) {
            return Err(format!("no result has a number for its objective, `{name}`"));
        }
        let known = |at: usize, name: &str| {
            self.directions.get(at).copied().flatten().or_else(|| Direction::usual(name))
        };
        let direction = known(0, &name).or_else(|| {
            let direction = direction_from_times(&entries)?;
            let better = if direction == Direction::Maximize { "more" } else { "less" };
            self.warnings.push(format!(
                "it does not state the direction of `{name}`; taking {better} as better, since \
                 that correlates with a shorter time"
            ));
            Some(direction)
        });
        let mut others = Vec::new();
        for (at, name) in self.objectives.iter().enumerate().skip(1) {
            match known(at, name).filter(|_| entries.iter().any(|e| e.figure(name).is_some())) {
                Some(direction) => others.push(Objective { name: name.clone(), direction }),
                None => self.warnings.push(format!(
                    "its objective `{name}` is left out, because it has no values or no known direction"
                )),
            }
        }
        let mut parameters: Vec<_> = (self.names.into_iter().zip(self.values))
            .map(|(name, values)| Parameter { name, values: values.into_values().collect() })
            .collect();
        if self.sort_values {
            sort_values(&mut parameters, &mut entries);
        }
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(Recording {
            path: path.into(),
            device: self.device.unwrap_or("an unnamed device".into()),
            name: self.name.unwrap_or_else(|| file_name.split('.').next().unwrap_or("").into()),
            direction_is_unknown: direction.is_none(),
            objective: Objective { name, direction: direction.unwrap_or(Direction::Minimize) },
            others,
            parameters,
            entries,
            warnings: self.warnings.iter().map(|w| format!("{}: {w}", path.display())).collect(),
        })
    }
}

impl Recorded {
    /// The time, or a metric.
    pub fn figure(&self, name: &str) -> Option<f64> {
        if name == "time" { self.time } else { self.metrics.get(name).copied() }
    }

    /// Fills in what the file left out, and makes the outcome agree with the objective.
    fn complete(&mut self, objective: &str) {
        /// Old caches mark a failure by a time of 1e20, or of the largest float.
        const FAILURE_TIME: f64 = 1e20;
        /// A year, which keeps sums of durations finite.
        const LONGEST_SECONDS: f64 = 3e7;
        self.time = self.time.filter(|time| time.abs() < FAILURE_TIME);
        self.samples.retain(|sample| sample.abs() < FAILURE_TIME);
        let figure = self.objective.or_else(|| self.figure(objective));
        self.objective = figure.filter(|value| value.is_finite() && self.outcome == Outcome::Ok);
        if self.outcome == Outcome::Ok && self.objective.is_none() {
            self.outcome = Outcome::Failed;
        }
        if self.measure_seconds <= 0.0 {
            let sampled: f64 = self.samples.iter().sum();
            self.measure_seconds = sampled.max(self.time.unwrap_or(0.0)) / 1000.0;
        }
        self.measure_seconds = self.measure_seconds.clamp(0.0, LONGEST_SECONDS);
        self.compile_seconds = self.compile_seconds.clamp(0.0, LONGEST_SECONDS);
    }
}

fn keyed(json: &Json) -> (ValueKey, Value) {
    let text = || if json.is_null() { "None".into() } else { json.to_string() };
    let value = Value::from_json(json).unwrap_or_else(|| Value::Str(text().into()));
    (ValueKey::of(&value), value)
}

/// Maximize an objective that nearly always falls as time grows, and minimize one that grows with
/// it.
fn direction_from_times(entries: &[Recorded]) -> Option<Direction> {
    const CLEAR: f64 = 0.9;
    let pairs: Vec<_> =
        entries.iter().filter_map(|entry| entry.time.zip(entry.objective)).collect();
    let products = pairs.windows(2).map(|pair| (pair[1].0 - pair[0].0) * (pair[1].1 - pair[0].1));
    let signs: Vec<_> = products.filter(|product| *product != 0.0).map(f64::signum).collect();
    let agreement = signs.iter().sum::<f64>() / signs.len().max(1) as f64;
    let direction = if agreement < 0.0 { Direction::Maximize } else { Direction::Minimize };
    (agreement.abs() >= CLEAR).then_some(direction)
}

fn sort_values(parameters: &mut [Parameter], entries: &mut [Recorded]) {
    for (at, parameter) in parameters.iter_mut().enumerate() {
        let mut sorted: Vec<_> = parameter.values.drain(..).enumerate().collect();
        let number = |value: &Value| value.as_f64().unwrap_or(f64::INFINITY);
        sorted.sort_by(|(_, a), (_, b)| number(a).total_cmp(&number(b)));
        let mut moved_to = vec![0; sorted.len()];
        for (new, (old, value)) in sorted.into_iter().enumerate() {
            moved_to[old] = new as u32;
            parameter.values.push(value);
        }
        for entry in entries.iter_mut() {
            entry.config.0[at] = moved_to[entry.config.0[at] as usize];
        }
    }
}

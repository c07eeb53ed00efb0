//! Answers trials from a recording.

use std::collections::HashMap;

use super::world::{Effect, Question, World};
use crate::backend::run::{Sampler, Step};
use crate::protocol::Workers;
use crate::recording::{Recorded, Recording};
use crate::task::{Config, Effort, Measurement, Outcome, Work};

pub struct Replay {
    entries: HashMap<Config, Recorded>,
    objective: String,
}

impl Replay {
    pub fn new(recording: Recording) -> Self {
        let entries = recording.entries.into_iter().map(|entry| (entry.config.clone(), entry));
        Self { entries: entries.collect(), objective: recording.objective.name }
    }

    /// With no planner and no compilers, each slot compiles its trial and then measures it.
    pub fn workers() -> Workers {
        Workers::for_programs()
    }

    /// The measurement, and its seconds. Screening sees only the samples that it asks for; a
    /// finalist gets the recording's own figure, and pays for all of its samples.
    fn measure(&self, recorded: &Recorded, effort: Effort) -> (Measurement, f64) {
        let mut measurement = Measurement::new(recorded.outcome);
        let seconds = |samples: &[f64]| samples.iter().sum::<f64>() / 1000.0;
        let is_screened = effort != Effort::Careful && self.objective == "time";
        if recorded.outcome == Outcome::Ok && is_screened && recorded.samples.len() > 1 {
            let mut sampler = Sampler::new(None, effort);
            let _ = recorded.samples.iter().find(|&&ms| sampler.add(ms) == Step::Done);
            measurement = sampler.finish();
        } else {
            measurement.time = recorded.time;
            measurement.samples.clone_from(&recorded.samples);
        }
        measurement.readings.clone_from(&recorded.metrics);
        match (self.objective.as_str(), recorded.objective) {
            ("time", Some(_)) => {}
            ("time", None) => measurement.time = None,
            (name, Some(value)) => drop(measurement.readings.insert(name.to_owned(), value)),
            (name, None) => drop(measurement.readings.remove(name)),
        }
        let spent = match measurement.samples.is_empty() {
            true => recorded.measure_seconds,
            false => seconds(&measurement.samples),
        };
        (measurement, spent)
    }
}

impl World for Replay {
    fn perform(&mut self, question: Question<'_>) -> Effect {
        let found = match question.work {
            Work::Trial(trial) => {
                self.entries.get(&trial.config).map(|entry| (entry, trial.effort))
            }
            _ => None,
        };
        let Some((recorded, effort)) = found else {
            let measurement = Measurement::failure(Outcome::Failed, "it is not in the recording");
            return Effect::new(measurement, 0.0, 0.0);
        };
        let (measurement, run) = self.measure(recorded, effort);
        // A finalist has already been compiled.
        let compile = if effort == Effort::Careful { 0.0 } else { recorded.compile_seconds };
        let sane = |seconds: f64| if seconds.is_finite() { seconds.clamp(0.0, 1e7) } else { 0.0 };
        Effect::new(measurement, sane(compile), sane(run))
    }
}

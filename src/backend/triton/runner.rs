//! Compares and times a Triton kernel in a Python worker, by the same rules as other kernels.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::worker::Worker;
use crate::backend::build::Artifact;
use crate::backend::request::{RunRequest, Setup};
use crate::backend::run::{Fault, MarginModel, Sampler, Step, TrialRunner};
use crate::protocol::child::{DeviceFacts, FromChild, WorkResult};
use crate::spec::{ArgumentData, Fill, Point, Role};
use crate::task::{Binary, Effort, LONG_LAUNCH, Measurement, Outcome};

/// Short launches are timed several at once, up to about this many ms, to save messages.
const BATCH_MS: f64 = 1.0;
const LARGEST_BATCH: f64 = 8.0;

pub struct TritonRunner {
    worker: Worker,
    facts: DeviceFacts,
    iterations: Option<u32>,
    margins: MarginModel,
}

impl TritonRunner {
    pub fn open(setup: &Setup) -> Result<Self, String> {
        let spec = &setup.spec;
        let point = Point { config: &spec.default_config(), size: 0, sm_count: None };
        let recipe = spec.recipe(point, Role::Candidate).map_err(|error| error.to_string())?;
        let plan = spec.launch_plan(point, Role::Candidate).map_err(|error| error.to_string())?;
        let files = plan.arguments.iter().filter_map(|argument| match argument.data {
            ArgumentData::Buffer { fill: Fill::File { file, .. }, .. } => {
                setup.data_files.get(file).map(PathBuf::as_path)
            }
            _ => None,
        });
        let source = setup.source_dir.join(recipe.main);
        let worker = Worker::start("runner", &source, &Vec::from_iter(files), &setup.scratch_dir)?;
        let under_mps = std::env::var_os("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").is_some();
        let facts = DeviceFacts { under_mps, ..DeviceFacts::default() };
        let (iterations, margins) = (spec.measuring.iterations, MarginModel::default());
        Ok(Self { worker, facts, iterations, margins })
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Value) -> Result<T, Fault> {
        self.worker.ask(request).map_err(Fault::Crash)?
    }

    /// Writes what the compiler made to a file for the worker.
    fn unpack(&self, binary: &Binary, name: &str) -> Result<PathBuf, Fault> {
        let path = self.worker.directory.path().join(name);
        Artifact::read(&binary.path)
            .and_then(|artifact| fs::write(&path, artifact.image))
            .map_err(|error| Fault::Load(error.to_string()))?;
        Ok(path)
    }

    /// Launches the configuration once. Returns how its outputs differ from the baseline's.
    fn launch(&mut self, request: &RunRequest) -> Result<Vec<String>, Fault> {
        let binary = self.unpack(&request.binary, "candidate")?;
        let baseline = request.reference.as_ref().map(|(it, _)| self.unpack(it, "baseline"));
        self.ask(&json!({"launch": {"binary": binary, "baseline": baseline.transpose()?}}))
    }

    fn sample(
        &mut self,
        effort: Effort,
        notify: &mut dyn FnMut(FromChild),
    ) -> Result<Measurement, Fault> {
        let mut sampler =
            Sampler::new(self.iterations, effort).with_margins(self.margins.margins(effort));
        let (mut count, mut is_first) = (1, true);
        loop {
            notify(FromChild::Alive);
            for ms in self.ask::<Vec<f64>>(&json!({"sample": {"count": count}}))? {
                // The launch that was compared also loaded the kernel, and so was not timed.
                let may_be_enough = std::mem::take(&mut is_first) && ms >= LONG_LAUNCH;
                let step = if may_be_enough { sampler.warm_up(ms) } else { sampler.add(ms) };
                if step == Step::Done {
                    let measurement = sampler.finish();
                    self.margins.learn(effort, &measurement);
                    return Ok(measurement);
                }
                count = (BATCH_MS / ms).clamp(1.0, LARGEST_BATCH) as u32;
            }
        }
    }

    fn evaluate(
        &mut self,
        request: &RunRequest,
        notify: &mut dyn FnMut(FromChild),
    ) -> Result<WorkResult, Fault> {
        let (trial, began) = (&request.trial, Instant::now());
        let differences = self.launch(request)?;
        let verify = began.elapsed().as_secs_f64();
        let is_outvoted =
            trial.baseline.as_ref().is_some_and(|it| it.is_confirmed) && !differences.is_empty();
        let mut measurement = match is_outvoted || trial.effort == Effort::Check {
            true => Measurement::new(Outcome::Ok),
            false => self.sample(trial.effort, notify)?,
        };
        measurement.baseline = trial.baseline.as_ref().map(|baseline| baseline.config.clone());
        measurement.note_differences(&differences);
        let measure = began.elapsed().as_secs_f64() - verify;
        Ok(WorkResult { verify, measure, ..WorkResult::new(measurement) })
    }
}

impl TrialRunner for TritonRunner {
    fn facts(&self) -> &DeviceFacts {
        &self.facts
    }

    fn run(&mut self, request: &RunRequest, notify: &mut dyn FnMut(FromChild)) -> FromChild {
        let result = self.evaluate(request, notify).or_else(Fault::into_result);
        result.map_or_else(|other| *other, FromChild::from)
    }
}

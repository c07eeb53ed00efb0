//! Takes one configuration from its binary to its measurement.

mod expectations;

use std::collections::HashMap;
use std::time::Instant;

use super::buffers::{Buffers, Places};
use super::fill::Origin;
use super::monitor::Monitor;
use super::observers::Observers;
use super::programs::Programs;
use super::progress::Progress;
use super::verification::{Output, Verdict, verify};
use super::{Call, Device, Fault, Purpose, Sampler, Step};
use crate::protocol::child::{DeviceFacts, FromWorker, RunRequest, Setup};
use crate::spec::{LaunchPlan, Point, Role};
use crate::task::{Effort, Measurement, Outcome, Trial};

/// Runs trials on one device, and keeps what the next can use again.
pub struct Runner<D: Device> {
    // What lives on the device is dropped before it.
    buffers: Buffers<D>,
    programs: Programs<D>,
    device: D,
    setup: Setup,
    facts: DeviceFacts,
    monitor: Option<Monitor>,
    observers: Option<Observers>,
    /// For each problem size. A request may have waited long, and not know of it.
    best_times: HashMap<usize, f64>,
    has_tried_verification: bool,
}

impl<D: Device> Runner<D> {
    pub fn new(device: D, setup: Setup) -> Result<Self, Fault> {
        let facts = device.facts();
        let uuid = device.uuid().or_else(|| setup.uuid.clone());
        let is_shared = setup.has_neighbours || facts.under_mps || setup.partition.is_some();
        let observers =
            Observers::new(&setup.spec.measuring.observers, uuid.as_deref(), is_shared)?;
        Ok(Self {
            buffers: Buffers::new(),
            programs: Programs::new(),
            monitor: uuid.map(|uuid| Monitor::start(uuid, is_shared)),
            observers,
            device,
            setup,
            facts,
            best_times: HashMap::new(),
            has_tried_verification: false,
        })
    }

    pub fn facts(&self) -> &DeviceFacts {
        &self.facts
    }

    /// Gives the answer to a request. `notify` takes the messages that come before it.
    pub fn run(&mut self, request: &RunRequest, notify: &mut dyn FnMut(FromWorker)) -> FromWorker {
        let mut progress = Progress::new(notify);
        self.buffers.begin_trial(self.device.spare_bytes());
        let mut result = self.attempt(request, &mut progress);
        if matches!(result, Err(Fault::OutOfMemory(_))) && self.buffers.has_idle() {
            self.buffers.clear();
            result = self.attempt(request, &mut progress);
        }
        progress.set_preparing(false);
        let poisoned = matches!(result, Err(Fault::Crash(_)));
        let measurement = match result {
            Ok(measurement) => measurement,
            Err(Fault::Launch(why) | Fault::OutOfMemory(why)) => {
                Measurement::failure(Outcome::LaunchFailed, why)
            }
            Err(Fault::Crash(why)) => Measurement::failure(Outcome::Crashed, why),
            Err(Fault::BadSpec(why)) => return FromWorker::BadSpec(why),
            Err(Fault::Unable(why)) => return FromWorker::Unable(why),
        };
        let Progress { transfer, verify, measure, .. } = progress;
        FromWorker::Measured { measurement, transfer, verify, measure, poisoned }
    }

    fn attempt(
        &mut self,
        request: &RunRequest,
        progress: &mut Progress,
    ) -> Result<Measurement, Fault> {
        let trial = &request.trial;
        let sm_count = self.facts.sm_count_for(&self.setup.spec, &trial.config);
        let point = Point { config: &trial.config, size: trial.size, sm_count };
        let plan = self.setup.spec.launch_plan(point, Role::Candidate);
        let plan = plan.map_err(|error| Fault::Launch(error.to_string()))?;
        let loaded = self.programs.load(&mut self.device, &request.binary)?;

        progress.lap();
        let expected = self.expectations(request, point, &plan, progress)?;
        progress.verify += progress.lap();
        let places = self.restore(point, &plan, progress)?;
        self.try_verification(&plan, &places, &expected, progress)?;
        progress.set_preparing(false);
        progress.transfer += progress.lap();

        let first = self.launch_once(&loaded.program, &plan, &places);
        progress.measure += progress.lap();
        let first = first?;
        progress.launch_returned();
        if let Some(name) = self.find_overrun(&plan, &places)? {
            let why = format!("the kernel wrote outside the buffer `{name}`");
            return Ok(Measurement::failure(Outcome::Crashed, why));
        }
        let verdict = self.verify(&plan, &places, &expected)?;
        progress.verify += progress.lap();

        let mut measurement = if verdict.complaints.is_empty() {
            let sampled = self.sample(trial, &loaded.program, &plan, &places, first, progress);
            progress.measure += progress.lap();
            sampled?
        } else {
            Measurement::failure(Outcome::WrongOutput, verdict.complaints.join("\n"))
        };
        // Later launches start from what earlier ones left, and may overrun where those did not.
        if let Some(name) = self.find_overrun(&plan, &places)? {
            let why = format!("launched again, the kernel wrote outside the buffer `{name}`");
            return Ok(Measurement::failure(Outcome::Crashed, why));
        }
        // The driver knows more than the compiler said.
        for (name, &value) in &loaded.readings {
            measurement.readings.entry(name.clone()).or_insert(value);
        }
        measurement.readings.extend(verdict.readings);
        measurement.readings.extend(sm_count.map(|count| ("sm_count".into(), count.into())));
        Ok(measurement)
    }

    fn restore(
        &mut self,
        point: Point,
        plan: &LaunchPlan,
        progress: &mut Progress,
    ) -> Result<Places, Fault> {
        let origin = Origin { setup: &self.setup, point };
        let making = &mut || progress.set_preparing(true);
        self.buffers.restore(&mut self.device, origin, &plan.arguments, making)
    }

    fn launch_once(
        &mut self,
        program: &D::Program,
        plan: &LaunchPlan,
        places: &Places,
    ) -> Result<f64, Fault> {
        let buffers = self.buffers.at(places);
        let call = Call { program, plan, buffers: &buffers };
        self.device.bind(&call)?;
        self.device.launch(&call, Purpose::First)
    }

    /// After an overrun no kept buffer can be trusted, so all are freed.
    fn find_overrun<'a>(
        &mut self,
        plan: &'a LaunchPlan,
        places: &Places,
    ) -> Result<Option<&'a str>, Fault> {
        for (argument, place) in plan.arguments.iter().zip(places) {
            if let Some(place) = place
                && self.device.is_overrun(self.buffers.get(*place))?
            {
                self.buffers.clear();
                return Ok(Some(&argument.name));
            }
        }
        Ok(None)
    }

    fn verify(
        &mut self,
        plan: &LaunchPlan,
        places: &Places,
        expected: &Places,
    ) -> Result<Verdict, Fault> {
        let buffers = &self.buffers;
        let outputs = plan.arguments.iter().zip(places.iter().zip(expected));
        let outputs = outputs.filter_map(|(argument, (got, expected))| {
            Some(Output {
                argument,
                got: buffers.get((*got)?),
                expected: buffers.get((*expected)?),
            })
        });
        verify(&mut self.device, outputs, plan.tolerance)
    }

    /// Verifies the buffers before any kernel has run, once, and warns if they pass.
    fn try_verification(
        &mut self,
        plan: &LaunchPlan,
        places: &Places,
        expected: &Places,
        progress: &mut Progress,
    ) -> Result<(), Fault> {
        if !std::mem::replace(&mut self.has_tried_verification, true)
            && expected.iter().any(Option::is_some)
            && self.verify(plan, places, expected)?.complaints.is_empty()
        {
            progress.warn(
                "a kernel that writes nothing would pass verification, because the outputs start \
                 as they are expected to end; give the inputs `fill: random`, or lower `atol`",
            );
        }
        Ok(())
    }

    fn sample(
        &mut self,
        trial: &Trial,
        program: &D::Program,
        plan: &LaunchPlan,
        places: &Places,
        first: f64,
        progress: &mut Progress,
    ) -> Result<Measurement, Fault> {
        let buffers = self.buffers.at(places);
        let call = Call { program, plan, buffers: &buffers };
        let mut effort = trial.effort;
        if let Effort::Screen { best_time, .. } = &mut effort {
            let own_best = self.best_times.get(&trial.size).copied();
            *best_time = best_time.iter().copied().chain(own_best).reduce(f64::min);
        }
        let mut sampler = Sampler::new(self.setup.spec.measuring.iterations, effort);
        sampler.warm_up(first);
        let started = Instant::now();
        loop {
            let ms = self.device.launch(&call, Purpose::Sample)?;
            if !(ms.is_finite() && ms >= 0.0) {
                let why = format!("the kernel gave {ms} as its time");
                return Ok(Measurement::failure(Outcome::Failed, why));
            }
            progress.launch_returned();
            if sampler.add(ms) == Step::Done {
                break;
            }
        }
        let mut measurement = sampler.finish();
        let time = measurement.time.unwrap_or(first);
        if let Effort::Screen { .. } = effort {
            let best = self.best_times.entry(trial.size).or_insert(time);
            *best = best.min(time);
        }
        self.device.observe(&call, &mut measurement)?;
        measurement.doubts.extend(self.monitor.iter().flat_map(|it| it.doubts_since(started)));
        if let Some(observers) = &self.observers {
            let keep_busy = &mut |times| {
                self.device.repeat(&call, times)?;
                progress.launch_returned();
                Ok(())
            };
            measurement.readings.extend(observers.read(time, keep_busy)?);
        }
        Ok(measurement)
    }
}

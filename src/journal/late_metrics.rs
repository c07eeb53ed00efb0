//! Finds the results that lack a `--metric`, and adds the values that were later read from logs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

use super::job_change::LateValues;
use super::line::{InputsTag, Kind, TaskKey};
use super::scan::Scanner;
use super::{Entry, JobChange, JournalError, Record, Start, Subject};

/// How a job's values were read.
#[derive(Clone, Default)]
pub struct Reading {
    /// With every wanted metric and regex.
    is_complete: bool,
    /// The latest log under the job's number is certainly that of its result.
    pub has_own_log: bool,
    /// The wanted metrics whose values come from another regex.
    pub redefined: Rc<BTreeSet<String>>,
}

impl Reading {
    /// For the results of the invocation with this start.
    fn of(start: &Start, wanted: &BTreeMap<String, String>) -> Self {
        let Subject::Batch { metrics, .. } = &start.subject else { return Self::default() };
        let differing = wanted.iter().filter(|&(name, regex)| metrics.get(name) != Some(regex));
        let redefined = differing.clone().map(|it| it.0).filter(|name| metrics.contains_key(*name));
        let redefined = Rc::new(redefined.cloned().collect());
        Self { is_complete: differing.count() == 0, has_own_log: true, redefined }
    }
}

/// A `later` reading has replaced or removed these values of some jobs.
fn update(
    jobs: &mut HashMap<TaskKey, Reading>,
    later: &Reading,
    values: &BTreeMap<String, LateValues>,
) {
    for (key, values) in values {
        let Some(job) = jobs.get_mut(&TaskKey::of_job(key)) else { continue };
        let kept = job.redefined.iter().filter(|name| !values.contains_key(*name));
        let new = later.redefined.iter().filter(|name| matches!(values.get(*name), Some(Some(_))));
        job.redefined = Rc::new(kept.chain(new).cloned().collect());
        job.is_complete = later.is_complete;
    }
}

/// The jobs whose values were read without one of the wanted metrics, or with another regex.
#[derive(Default)]
pub struct LackingMetrics(HashMap<TaskKey, Reading>);

impl LackingMetrics {
    pub(super) fn find(path: &Path, ours: &Start) -> Result<Self, JournalError> {
        let Subject::Batch { metrics: wanted, .. } = &ours.subject else {
            return Ok(Self::default());
        };
        if wanted.is_empty() {
            return Ok(Self::default());
        }
        let (inputs, mut current) = (InputsTag::of(&ours.inputs), Reading::default());
        let mut jobs = HashMap::<TaskKey, Reading>::new();
        Scanner::open(path)?.scan(0, |_, line| {
            // Jobs under whose numbers another attempt may write.
            let mut displaced = Vec::new();
            match line.kind {
                Kind::Start if line.inputs != inputs => displaced.extend(jobs.keys()),
                _ if line.inputs != inputs => {}
                Kind::Start | Kind::Jobs => match line.parse() {
                    Some(Record::Start(start)) => current = Reading::of(&start, wanted),
                    Some(Record::Jobs(JobChange::Outdated(keys))) => {
                        displaced.extend(keys.iter().map(|key| TaskKey::of_job(key)));
                    }
                    Some(Record::Jobs(JobChange::Metrics(values))) => {
                        update(&mut jobs, &current, &values);
                    }
                    Some(Record::Jobs(JobChange::StaleMetrics(values))) => {
                        update(&mut jobs, &Reading::default(), &values);
                    }
                    _ => {}
                },
                Kind::Dropped => displaced.extend(line.dropped()),
                _ => jobs.extend(line.task.map(|job| (job, current.clone()))),
            }
            for job in displaced {
                jobs.entry(job).and_modify(|reading| reading.has_own_log = false);
            }
        })?;
        Ok(Self(jobs.into_iter().filter(|(_, reading)| !reading.is_complete).collect()))
    }

    /// `None` if the job lacks nothing.
    pub fn get(&self, key: &str) -> Option<&Reading> {
        self.0.get(&TaskKey::of_job(key))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// By task and offset in the journal.
#[derive(Debug, Default)]
pub struct LateMetrics(BTreeMap<(TaskKey, u64), (InputsTag, LateValues)>);

impl LateMetrics {
    pub fn add(&mut self, offset: u64, inputs: InputsTag, jobs: BTreeMap<String, LateValues>) {
        for (key, values) in jobs {
            self.0.insert((TaskKey::of_job(&key), offset), (inputs, values));
        }
    }

    /// Completes the result at this offset.
    pub fn apply(&self, offset: u64, inputs: InputsTag, entry: &mut Entry) {
        let Some(job) = entry.job.as_ref().filter(|_| !self.0.is_empty()) else { return };
        let task = TaskKey::of_job(&job.key);
        let later = self.0.range((task, offset)..=(task, u64::MAX)).map(|(_, it)| it);
        for (name, value) in later.filter(|it| it.0 == inputs).flat_map(|it| &it.1) {
            match value {
                Some(value) => entry.metrics.insert(name.clone(), *value),
                None => entry.metrics.shift_remove(name),
            };
        }
    }
}

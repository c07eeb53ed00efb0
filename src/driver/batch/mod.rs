//! A batch of sub-jobs.
//!
//! `job_table` gives the jobs keys and numbers. `job_filter` says which jobs fit in a pool.
//! `durations` predicts their times, which decide their order and their kind of device.

mod durations;
mod job_filter;
mod job_table;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::cluster::{AgentId, Cluster, Location, PoolKind};
use super::cost::Cost;
use super::history::Timing;
use super::recorder::{self, Recorder};
use super::task_source::{
    DEADLY_TRIES, FreeResources, Offer, Outlook, PendingTask, Returned, Status, TaskSource, Urgency,
};
use crate::journal::{Entry, JobEntry, Purpose};
use crate::spec::jobs::{Demand, JobList, JobSpec};
use crate::task::{
    Background, DeviceClass, Measurement, Outcome, Report, Sharing, SubJob, TaskId, Work,
};
use durations::Durations;
use job_filter::{JobFilter, Need};
use job_table::JobTable;

/// If more jobs than this cannot run anywhere, the run stops without recording each as failed.
const MOST_REFUSED: usize = 10_000;

/// Defaults for jobs that do not set their own values.
#[derive(Debug, Clone, Default)]
pub struct BatchSettings {
    pub gpus: u32,
    pub timeout: Option<Duration>,
    pub retries: u32,
    pub background: Background,
    /// Use predicted times to choose each job's order and device.
    pub predict: bool,
}

impl BatchSettings {
    fn need(&self, job: Demand) -> Need {
        Need {
            gpus: job.gpus.map_or(self.gpus, u32::from),
            has_cpu_alternative: job.has_cpu_alternative,
        }
    }
}

pub struct Batch {
    job_table: JobTable,
    settings: BatchSettings,
    /// Positions in the job table. The next job is first. After sorting, the shortest is last.
    waiting: BTreeMap<Need, VecDeque<u32>>,
    returned: Returned,
    in_flight: u64,
    durations: Durations,
    /// At least one job can run without a GPU.
    uses_cores: bool,
    is_started: bool,
    is_stopping: bool,
}

impl Batch {
    /// Each job is run `repeats` times.
    pub fn new(jobs: JobList, repeats: usize, settings: BatchSettings, history: &[Timing]) -> Self {
        let mut needs = jobs.demands().iter().map(|&job| settings.need(job));
        Self {
            uses_cores: needs.any(|need| need.gpus == 0 || need.has_cpu_alternative),
            job_table: JobTable::new(jobs, repeats),
            durations: Durations::new(history),
            settings,
            waiting: BTreeMap::new(),
            returned: Returned::default(),
            in_flight: 0,
            is_started: false,
            is_stopping: false,
        }
    }

    pub fn job_count(&self) -> u64 {
        self.job_table.job_count() as u64
    }

    /// Restores an earlier invocation's result. Returns whether its job is still in the list.
    pub fn restore(&mut self, entry: &Entry) -> bool {
        self.job_table.restore(entry)
    }

    fn waiting_count(&self) -> usize {
        self.waiting.values().map(VecDeque::len).sum::<usize>() + self.returned.len()
    }

    fn need(&self, at: usize) -> Need {
        self.settings.need(self.job_table.demand(at))
    }

    fn pending_task(&self, at: usize, attempt: u32) -> PendingTask {
        let job = self.job_table.job(at);
        let sub_job = SubJob {
            number: self.job_table.number(at),
            attempt,
            command: job.command,
            is_line: job.is_line,
            background: job.background.unwrap_or(self.settings.background),
            gpus: self.need(at).gpus,
            timeout: job.timeout.or(self.settings.timeout),
        };
        PendingTask::new(Work::Job(Box::new(sub_job)), at)
    }

    /// Sets a task's command, GPU count and weight for the pool that will run it.
    fn fit(&self, mut task: PendingTask, filter: &JobFilter<'_>) -> PendingTask {
        let job = self.job_table.job(task.tag);
        let gpus = self.need(task.tag).gpus;
        let alternative = job.cpu_alternative.as_ref().filter(|_| !filter.has_gpu);
        if let Work::Job(sub_job) = &mut task.work {
            sub_job.command.clone_from(alternative.unwrap_or(&job.command));
            // An agent counts a CPU slot as one GPU.
            sub_job.gpus = match (filter.has_gpu, filter.free.kind) {
                (true, _) => gpus,
                (false, PoolKind::Slots(_)) => 1,
                (false, _) => 0,
            };
        }
        task.weight = filter.weight(gpus);
        task.predicted = self.durations.predict(&job.display, filter.model);
        task
    }

    fn take_waiting(&mut self, filter: &JobFilter<'_>, cluster: &Cluster) -> Option<usize> {
        let (job_table, durations) = (&self.job_table, &mut self.durations);
        if self.settings.predict && durations.take_news() {
            for queue in self.waiting.values_mut() {
                durations.sort_longest_first(queue, |at| job_table.job(at as usize).display);
            }
        }
        let for_gpus = self.waiting.iter().filter(|(need, _)| need.gpus > 0);
        let backlog = for_gpus.map(|(_, queue)| queue.len()).sum();
        let mut suitable = self.waiting.iter_mut().filter(|(need, _)| filter.suits(**need));
        let taken = suitable.find_map(|(need, queue)| {
            let has_choice = need.gpus == 1 && self.settings.predict && !filter.is_only_kind;
            if !has_choice || durations.is_fastest(filter.model, cluster) {
                return queue.pop_front();
            }
            let shortest = &job_table.job(*queue.back()? as usize).display;
            durations
                .finishes_sooner(shortest, filter.model, backlog, cluster)
                .then(|| queue.pop_back())?
        });
        taken.map(|at| at as usize)
    }

    fn entry(
        &self,
        task: &PendingTask,
        job: &JobSpec,
        report: Report,
        location: &Location<'_>,
        recorder: &Recorder,
    ) -> Entry {
        let mut entry = recorder.entry(task, report, location);
        entry.parameters =
            recorder::parameters(job.parameters.iter().map(|(name, value)| (name.as_str(), value)));
        entry.objective = entry.time.filter(|_| entry.outcome == Outcome::Ok);
        entry.job = Some(JobEntry {
            number: self.job_table.number(task.tag),
            key: self.job_table.key(task.tag, job),
            command: job.display.clone(),
            attempt: attempt_of(task),
        });
        entry
    }
}

fn why_unplaced(gpus: u32) -> String {
    match gpus {
        0 => "no node has a core left for it".into(),
        1 => "it needs a GPU, and none is left".into(),
        gpus => format!("it needs {gpus} whole GPUs of one model, and no node has so many"),
    }
}

fn attempt_of(task: &PendingTask) -> u32 {
    match &task.work {
        Work::Job(job) => job.attempt,
        _ => 1,
    }
}

impl TaskSource for Batch {
    fn cluster_changed(&mut self, _cluster: &Cluster, recorder: &mut Recorder) {
        if std::mem::replace(&mut self.is_started, true) {
            return;
        }
        let to_do = self.job_table.number_the_rest();
        recorder.reuse(Outcome::Ok, self.job_count() - to_do.len() as u64);
        for at in to_do {
            self.waiting.entry(self.need(at as usize)).or_default().push_back(at);
        }
    }

    fn uses(&self, kind: PoolKind) -> bool {
        match kind {
            PoolKind::Slots(_) => true,
            PoolKind::Cores => self.uses_cores,
            PoolKind::Compilers => false,
        }
    }

    fn next(&mut self, free: &FreeResources<'_>, cluster: &Cluster) -> Offer {
        let filter =
            JobFilter::new(free, cluster).filter(|_| !self.is_stopping && self.waiting_count() > 0);
        let Some(filter) = filter else { return Offer::Nothing };
        let (job_table, settings) = (&self.job_table, &self.settings);
        let returned = self.returned.take(free, |task| {
            let mut need = settings.need(job_table.demand(task.tag));
            // Keep a returned job on a GPU: its CPU alternative may be slower.
            need.has_cpu_alternative &= filter.is_only_kind;
            filter.suits(need)
        });
        let Some(task) = returned
            .or_else(|| self.take_waiting(&filter, cluster).map(|at| self.pending_task(at, 1)))
        else {
            return Offer::NotHere;
        };
        self.in_flight += 1;
        self.durations.started(filter.model);
        Offer::PendingTask(self.fit(task, &filter))
    }

    fn finished(
        &mut self,
        task: &PendingTask,
        report: Report,
        location: &Location<'_>,
        recorder: &mut Recorder,
    ) -> bool {
        self.in_flight -= 1;
        let job = self.job_table.job(task.tag);
        let mut entry = self.entry(task, &job, report, location, recorder);
        if entry.outcome == Outcome::Ok {
            let model = if location.gpu.is_some() { &location.class.model } else { durations::CPU };
            self.durations.observe(&job.display, model, Cost::of(&entry.timeline).run);
        }
        let is_retried = entry.outcome != Outcome::Ok
            && attempt_of(task) <= job.retries.unwrap_or(self.settings.retries)
            && task.lost_with.len() < DEADLY_TRIES
            && !self.is_stopping;
        if is_retried {
            entry.purpose = Purpose::Attempt;
            self.returned.push(self.pending_task(task.tag, attempt_of(task) + 1));
        }
        recorder.record(entry);
        !is_retried
    }

    fn put_back(&mut self, task: PendingTask) {
        self.in_flight -= 1;
        self.returned.push(task);
    }

    fn reopen(&mut self, task: PendingTask, failure: Outcome, recorder: &mut Recorder) {
        recorder.uncount(failure);
        let again = self.pending_task(task.tag, attempt_of(&task) + 1);
        self.returned.push(PendingTask { control_run_for: task.control_run_for, ..again });
    }

    fn wrap_up(&mut self, _urgency: Urgency) {
        self.is_stopping = true;
    }

    fn give_up(&mut self, recorder: &mut Recorder) -> Option<String> {
        let count = self.waiting_count();
        if count > MOST_REFUSED {
            let gpus = self.waiting.iter().find(|(_, queue)| !queue.is_empty());
            let why = why_unplaced(gpus.map_or(1, |(need, _)| need.gpus));
            self.is_stopping = true;
            return Some(format!("{count} jobs can run nowhere. Of the first: {why}"));
        }
        let waiting = std::mem::take(&mut self.waiting).into_values().flatten();
        let mut tasks: Vec<PendingTask> = self.returned.drain().collect();
        tasks.extend(waiting.map(|at| self.pending_task(at as usize, 1)));
        let class = DeviceClass { model: "none".into(), sharing: Sharing::Alone };
        let nowhere =
            Location { agent: AgentId(0), node: "", gpu: None, class: &class, device: None };
        for task in tasks {
            let message = why_unplaced(self.need(task.tag).gpus);
            let failure = Measurement::failure(Outcome::LaunchFailed, message);
            let entry = self.entry(
                &task,
                &self.job_table.job(task.tag),
                Report::bare(TaskId(0), failure, class.sharing),
                &nowhere,
                recorder,
            );
            recorder.record(entry);
        }
        None
    }

    fn status(&self) -> Status {
        let is_empty = self.is_stopping || self.waiting_count() == 0;
        if self.is_started && self.in_flight == 0 && is_empty {
            Status::Done
        } else {
            Status::Working
        }
    }

    fn conclude(&mut self, _recorder: &mut Recorder) -> bool {
        self.waiting_count() > 0
    }

    fn outlook(&self) -> Outlook {
        let jobs = self.waiting_count() as f64 + self.in_flight as f64 / 2.0;
        let middling = self.waiting.values().find_map(|queue| queue.get(queue.len() / 2));
        let middling = middling.map(|&at| self.job_table.job(at as usize).display);
        let typical = self.durations.typical(middling.as_deref());
        Outlook {
            total: Some(self.job_count()),
            remaining: typical.map(|run| Cost { compile: 0.0, run } * jobs),
            phase: "running jobs",
        }
    }

    fn timings(&self) -> Vec<Timing> {
        self.durations.observed.clone()
    }
}

//! Shared by the commands that run a driver: chooses the role, opens the run's directory, and runs.

mod joining;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;

pub use self::joining::{Role, terms};
use super::directory::{Work, suffixed};
use super::job_options::UnmatchedMetrics;
use super::options::Scheduler as SchedulerKind;
use super::progress::Watcher;
use super::search_logs::SearchLogs;
use super::store::Store;
use super::{Exit, Options, bad_input, output};
use crate::driver::{
    AllocationRequest, Allocations, EventLoop, History, Inbox, Inheritance, Policy, Scheduler,
    TaskSource, Workload,
};
use crate::journal::logs::LogStore;
use crate::journal::{End, Ending, Record, Start, Subject};
use crate::launch::{self, LaunchError, Lead, Part};
use crate::protocol::{LogStream, NodeWorkload, RunEnds, RunSetup};

/// The process that drives a run.
pub struct RunSession<'a> {
    options: &'a Options,
    lead: Box<Lead>,
    began: Instant,
    /// The most slots to use.
    parallel: Option<u32>,
    inheritance: Inheritance,
    allocations: Option<AllocationRequest>,
    /// The run is interrupted when this channel disconnects.
    pub stop_when: Option<Receiver<()>>,
}

/// All that is needed to start a run.
pub struct RunPlan {
    pub task_source: Box<dyn TaskSource>,
    pub workload: Workload,
    pub start: Start,
    pub store: Option<Store>,
    pub history: Option<History>,
}

/// Calls `lead` in the driver's process. Any other process runs an agent, or starts `srun`.
pub fn take_part(
    options: &Options,
    lead: impl FnOnce(RunSession<'_>) -> anyhow::Result<Exit>,
) -> anyhow::Result<Exit> {
    take_part_with(options, &launch_settings(options), lead)
}

pub fn take_part_with(
    options: &Options,
    settings: &launch::Settings,
    lead: impl FnOnce(RunSession<'_>) -> anyhow::Result<Exit>,
) -> anyhow::Result<Exit> {
    let began = Instant::now();
    lead_or_serve(settings, |part| lead(RunSession { began, ..RunSession::new(options, part) }))
}

pub fn lead_or_serve(
    settings: &launch::Settings,
    lead: impl FnOnce(Box<Lead>) -> anyhow::Result<Exit>,
) -> anyhow::Result<Exit> {
    output::never_block();
    match launch::take_part(settings).map_err(launch_error)? {
        Part::Lead(part) => lead(part),
        Part::Done(code) => Ok(Exit::Passed(code)),
        // Exit with 0. Another code would fail a completed run, and under `srun -K` would kill the
        // run.
        Part::Absent(why) => {
            output::warning(why);
            Ok(Exit::Done)
        }
    }
}

pub fn launch_settings(options: &Options) -> launch::Settings {
    launch::Settings {
        listen: options.listen.clone(),
        local_agent: options.local_agent,
        key_file: options.key_file.clone(),
        lease: options.lease,
        connect_timeout: options.connect_timeout,
        reads_input: false,
        is_joinable: false,
        submits: false,
        is_series: false,
    }
}

pub fn launch_error(error: LaunchError) -> anyhow::Error {
    if error.is_bad_input() { bad_input(error) } else { error.into() }
}

/// The timings of earlier runs of this file, unless there is no cache or no use for them.
pub fn history(options: &Options, subject: &str) -> Option<History> {
    let is_wanted = options.scheduler == SchedulerKind::Predictive;
    Some(History::new(&options.cache_directory().filter(|_| is_wanted)?, subject))
}

pub fn start_record(inputs: BTreeMap<String, String>, subject: Subject) -> Start {
    Start {
        unix_time: unix_time(),
        program_version: env!("CARGO_PKG_VERSION").into(),
        command: std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect(),
        slurm_job: None,
        inputs,
        subject,
    }
}

fn unix_time() -> f64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// The exit status for a run's ending. `succeeded` says whether it has a winner, or no failed job.
pub fn exit(end: &End, succeeded: bool) -> Exit {
    match end.ending {
        Ending::Done if succeeded => Exit::Done,
        Ending::Done | Ending::Unable(_) => Exit::Failed,
        Ending::BadSpec(_) => Exit::BadInput,
        Ending::Interrupted(_) => Exit::Interrupted,
    }
}

impl<'a> RunSession<'a> {
    pub fn new(options: &'a Options, lead: Box<Lead>) -> Self {
        Self {
            options,
            lead,
            began: Instant::now(),
            parallel: options.parallel,
            inheritance: Inheritance::default(),
            allocations: None,
            stop_when: None,
        }
    }

    /// Whether an agent may be on another machine.
    pub fn has_other_nodes(&self) -> bool {
        self.lead.expected_agents() > 1 || self.options.listen.is_some()
    }

    /// Opens the run's directory. If another run is using the default directory, picks another
    /// name.
    pub fn open_store(&self, work: &Work) -> anyhow::Result<Store> {
        // A requeued job has the same arguments, but must resume.
        let fresh = self.options.fresh && !self.lead.is_restart();
        if let Some(directory) = &self.options.output {
            return Store::open(directory.clone(), fresh);
        }
        let (first, others) = self.default_directories(work);
        Store::open_free(&first, others, fresh)
    }

    /// The usual one, and those to try if that is in use.
    fn default_directories(&self, work: &Work) -> (PathBuf, impl Iterator<Item = PathBuf>) {
        let usual = work.usual(Path::new(super::runs::HOME));
        let usual = self.lead.run_suffix().map_or(usual.clone(), |it| suffixed(&usual, &it));
        let own = work.directory(&usual, &[], true);
        let of_job = self.lead.slurm_job().map(|job| suffixed(&own, &format!("job{job}")));
        let is_resumed = |path: &PathBuf| path.is_dir() && work.may_use(path);
        let first = of_job.clone().filter(is_resumed).unwrap_or_else(|| own.clone());
        let others =
            of_job.into_iter().chain((2..1000).map(move |n| suffixed(&own, &n.to_string())));
        (first, others.filter(|path| work.claim(path)))
    }

    /// Makes the run submit Slurm jobs for its agents.
    pub fn request_allocations(&mut self, request: Option<AllocationRequest>) {
        self.allocations = request;
    }

    pub fn use_one_slot(&mut self) {
        self.parallel = Some(1);
    }

    /// How long the other ranks wait for the run to start, if there are any.
    pub fn patience(&self) -> Option<Duration> {
        let is_awaited = self.lead.expected_ranks().len() > 1 || self.options.listen.is_some();
        is_awaited.then_some(self.options.connect_timeout)
    }

    pub fn serves_a_script(&self) -> bool {
        self.stop_when.is_some()
    }

    pub fn run(mut self, plan: RunPlan, time_limit: Option<f64>) -> anyhow::Result<End> {
        let RunPlan { task_source, workload, mut start, mut store, history } = plan;
        let inbox = Inbox::open(self.stop_when.take()).context("cannot listen for signals")?;
        let directory = store.as_ref().map(|store| store.directory.clone());
        let mut watcher = Watcher::new(self.options, directory.as_deref());
        start.slurm_job = self.lead.slurm_job();
        start.unix_time = unix_time() - self.began.elapsed().as_secs_f64();
        let start = Record::Start(Box::new(start));
        store.iter_mut().try_for_each(|store| store.write(&start))?;
        watcher.see(&start);

        let mut run_setup = self.run_setup(workload.for_agents())?;
        let search_logs = SearchLogs::prepare(&mut run_setup.workload, directory.as_deref())
            .context("cannot make the directory for the logs")?;
        let logs = directory.as_ref().map(|run| LogStore {
            directory: run.join(LogStream::DIRECTORY),
            first_packed: run_setup.workload.programs.first_packed_log,
            writer: run_setup.run,
        });
        let data_files = run_setup.workload.data_files.clone();
        let metrics = run_setup.workload.programs.metrics.clone();
        let policy = self.policy(&run_setup.workload, time_limit);
        let Policy { job_end, slurm_grace, .. } = policy;
        run_setup.ends = RunEnds { time_limit, job_end, slurm_grace };
        let mut scheduler = Scheduler::new(task_source, policy).with_workload(&workload, run_setup);
        scheduler.keep_logs(search_logs.as_ref().map(|logs| logs.first));
        let mut unmatched = UnmatchedMetrics::new(metrics);
        scheduler.remember(history.as_ref().map(History::load_sharing).unwrap_or_default());
        let hub = self.lead.open(inbox.for_links()).map_err(launch_error)?;
        self.lead.remarks().into_iter().for_each(output::remark);
        let allocations = self.allocations.take().map(Allocations::start).transpose();
        let allocations = allocations.context("cannot prepare to submit Slurm jobs")?;
        let event_loop = EventLoop {
            allocations: allocations.as_ref(),
            began: self.began,
            hub: &hub,
            journal: store.as_mut().map(|store| &mut store.journal),
            directory: directory.as_deref(),
            logs,
            data_files: &data_files,
            watch: &mut |record| {
                unmatched.see(record);
                watcher.see(record);
            },
        };
        let end = event_loop.run(&mut scheduler, inbox);

        let findings = scheduler.findings_to_remember();
        if let Some(Err(error)) = history.as_ref().map(|history| history.keep_sharing(&findings)) {
            tracing::debug!("cannot keep what --mps-share auto has found: {error}");
        }
        if let Some(Err(error)) = history.map(|history| history.add(scheduler.timings())) {
            tracing::debug!("cannot keep the timings: {error}");
        }
        let grace = scheduler.longest_grace().unwrap_or_default();
        drop(scheduler);
        // The agents clean up while the report is written.
        let closed = watcher.close();
        unmatched.warnings().for_each(output::warning);
        hub.finish();
        drop(allocations);
        store.iter_mut().for_each(Store::survey_again);
        self.lead.finish(grace);
        closed.map(|()| end)
    }

    fn run_setup(&self, mut workload: NodeWorkload) -> anyhow::Result<RunSetup> {
        let options = self.options;
        workload.programs.setup = options.setup.clone().filter(|line| !line.trim().is_empty());
        Ok(RunSetup {
            run: getrandom::u64().map_err(|error| anyhow::anyhow!("no randomness: {error}"))?,
            workload,
            slots: options.slot_request()?,
            cache_dir: options.cache_dir.as_deref().map(std::path::absolute).transpose()?,
            cache_bytes: options.cache_size,
            clock: 0.0,
            rejoin: options.connect_timeout.as_secs_f64(),
            ends: RunEnds::default(),
        })
    }

    fn policy(&self, workload: &NodeWorkload, time_limit: Option<f64>) -> Policy {
        let compiles = workload.workers.compiler.is_some();
        let is_set = |name| std::env::var_os(name).is_some();
        let in_slurm = self.lead.slurm_job().is_some();
        let seconds_to = |end: SystemTime| end.duration_since(SystemTime::now()).ok();
        Policy {
            ranks: self.lead.expected_ranks(),
            agents: self.lead.expected_agents(),
            is_open: self.options.listen.is_some() || self.allocations.is_some(),
            inheritance: self.inheritance.clone(),
            // Other ways of asking for GPUs give some to every node.
            mixed_nodes: in_slurm && (is_set("SLURM_HET_SIZE") || is_set("SLURM_GPUS")),
            gpu_need: workload.gpu_need,
            parallel: self.parallel,
            opened: self.began.elapsed().as_secs_f64(),
            patience: self.options.connect_timeout.as_secs_f64(),
            time_limit,
            job_end: (self.lead.end_time().and_then(seconds_to))
                .map(|left| (left + self.began.elapsed()).as_secs_f64()),
            slurm_grace: workload
                .workers
                .runner
                .runs_programs
                .then(|| self.lead.slurm_grace())
                .flatten(),
            balance: self.options.scheduler == SchedulerKind::Predictive,
            expects_cores: in_slurm && compiles && self.options.compile_jobs.is_none(),
        }
    }
}

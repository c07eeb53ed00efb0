//! Everything that an agent sets up for a run. It is kept when the link breaks.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use tokio::task::spawn_blocking;

use super::AgentSettings;
use super::allocator::{Layout, SlotLayout};
use super::children::{ChildEnvironment, Process};
use super::cleanup::{Cleanup, CleanupItem};
use super::data_files::{self, FileFetcher};
use super::scratch::Scratch;
use super::supervisor::Role;
use super::survey::Survey;
use super::time_limits;
use crate::gpu::{self, Share};
use crate::protocol::channel::Channel;
use crate::protocol::child::{ChildSetup, ToChild, missing_directory};
use crate::protocol::{LogStream, RunSetup, WorkerKind, Workers};
use crate::slurm;
use crate::slurm::sub_allocation::SubAllocations;
use crate::task::{GpuNeed, Ledger, ProgramOptions, Sharing};

pub struct Node {
    pub run_setup: RunSetup,
    pub share: Share,
    /// The prefix of the mark of every process that the agent starts.
    pub mark: String,
    pub series_mark: Option<String>,
    /// The part of the setup that is the same for all children.
    pub setup: ChildSetup,
    /// The driver cannot see the directory of logs.
    pub sends_logs: bool,
    /// The planner that described the devices. The supervisor uses it as its first planner.
    pub planner: Cell<Option<Process>>,
    pub sub_allocations: SubAllocations,
    // These three are dropped, and so cleaned up, in this order.
    pub survey: Survey,
    pub cleanup: Arc<Cleanup>,
    pub scratch: Scratch,
}

impl Node {
    /// The error is for the user.
    pub async fn set_up(
        settings: &AgentSettings,
        run_setup: RunSetup,
        mark: String,
        lease: Duration,
        fetcher: FileFetcher,
    ) -> Result<Self, String> {
        let (workload, share) = (&run_setup.workload, settings.share.clone());
        // Otherwise this node would fail its tasks so quickly that it was given most of them.
        if let Some(missing) = workload.directory.as_ref().filter(|directory| !directory.is_dir()) {
            return Err(missing_directory(missing));
        }
        let cannot_start = |error: io::Error| format!("cannot start a process: {error}");
        let cleanup = Arc::new(Cleanup::start().map_err(cannot_start)?);
        let scratch = Scratch::create(workload.executes_builds)?;
        cleanup.register(&CleanupItem::Scratch(scratch.root().into()));
        cleanup.register(&CleanupItem::Processes(mark.clone()));

        let shared_logs = (workload.marker.as_ref().filter(|marker| marker.exists()))
            .map(|marker| marker.with_file_name(LogStream::DIRECTORY))
            .filter(|logs| fs::create_dir_all(logs).is_ok());
        let sends_logs = shared_logs.is_none();
        let (for_limits, is_in_step) = (run_setup.clone(), !settings.ranks.is_empty());
        let limits = spawn_blocking(move || time_limits::find(&for_limits, is_in_step)).await;
        let programs = ProgramOptions {
            limits: limits.map_err(|error| error.to_string())?,
            // The driver packs the logs that are sent to it.
            first_packed_log: if sends_logs {
                u64::MAX
            } else {
                workload.programs.first_packed_log
            },
            ..workload.programs.clone()
        };
        let mut setup = ChildSetup {
            programs,
            agent: getrandom::u64().map_err(|error| format!("no randomness: {error}"))?,
            context: workload.context.clone(),
            directory: workload.directory.clone().unwrap_or_default(),
            source_dir: scratch.root().join("sources"),
            scratch_dir: scratch.fresh("tmp")?,
            logs: shared_logs.map_or_else(|| scratch.fresh("logs"), Ok)?,
            cache_dir: settings.cache_dir.clone().or_else(|| run_setup.cache_dir.clone()),
            cache_bytes: run_setup.cache_bytes,
            progress: run_setup.slots.progress.clone(),
            ignores_warning: workload.workers.runner.runs_programs
                && share.under_slurm
                && slurm::signals_descendants(),
            ..ChildSetup::default()
        };
        let planner = workload.workers.planner.as_ref().map(|kind| {
            let environment = ChildEnvironment { cores: share.cores.clone(), ..Default::default() };
            let process = Process::start(kind, Role::Planner, format!("{mark}0."), &environment)?;
            Ok((Channel::new(process.socket.try_clone()?), process))
        });
        let (mut channel, planner) = planner.transpose().map_err(cannot_start)?.unzip();

        let survey = spawn_blocking({
            let (run_setup, share, cleanup) = (run_setup.clone(), share.clone(), cleanup.clone());
            let setup = ToChild::Setup(Box::new(setup.clone()));
            move || {
                // If this fails, the survey's own question fails too.
                let _ = channel.as_mut().map(|channel| channel.send(&setup));
                Survey::take(&run_setup, &share, &cleanup, channel)
            }
        });
        let data_dir = scratch.fresh("data")?;
        let data_files = data_files::gather(&workload.data_files, &data_dir, fetcher).await;
        let survey = survey.await.map_err(|error| error.to_string())??;
        setup.data_files = data_files?;
        let planner = Cell::new(planner);
        let sub_allocations = SubAllocations::prepare(scratch.root(), lease)
            .map_err(|error| format!("cannot write in {}: {error}", scratch.root().display()))?;
        Ok(Self {
            run_setup,
            share,
            mark,
            series_mark: settings.series_mark.clone(),
            setup,
            sends_logs,
            planner,
            sub_allocations,
            survey,
            cleanup,
            scratch,
        })
    }

    pub fn workers(&self) -> &Workers {
        &self.run_setup.workload.workers
    }

    pub fn kind_for(&self, role: Role) -> Option<&WorkerKind> {
        match role {
            Role::Planner => self.workers().planner.as_ref(),
            Role::Compiler => self.workers().compiler.as_ref(),
            Role::Runner { .. } => Some(&self.workers().runner),
        }
    }

    pub fn layout(&self) -> Layout {
        let Survey { plan, capacity, .. } = &self.survey;
        let slots = plan.slots.iter().zip(&capacity.slots).map(|(slot, info)| SlotLayout {
            gpu: slot.gpu,
            cores: slot.cores.clone(),
            class: info.class.clone(),
            target: info.target.clone(),
        });
        let (cores, core_count) = (&self.share.cores, self.share.core_count);
        let uses_gpus = self.run_setup.workload.gpu_need != GpuNeed::None;
        let serves_gpu = |core: &usize| {
            uses_gpus && plan.slots.iter().any(|it| it.gpu.is_some() && it.cores.contains(core))
        };
        let owns_cores = core_count == cores.len();
        let spare = cores.iter().filter(|core| owns_cores && !serves_gpu(core));
        let parallel = self.run_setup.slots.parallel.map_or(usize::MAX, |slots| slots as usize);
        Layout {
            slots: slots.collect(),
            // Only programs can run without a slot.
            core_tasks: if self.workers().runner.runs_programs {
                core_count.min(parallel)
            } else {
                0
            },
            spare_cores: spare.copied().collect(),
            cores: gpu::siblings_together(cores),
            owns_cores,
            ledger: Ledger::new(capacity),
            has_mps_on_demand: !plan.needs_mps() && !self.survey.daemons.is_empty(),
        }
    }

    pub fn setup_for(&self, role: Role) -> ChildSetup {
        let mut setup = ChildSetup { is_compiler: role == Role::Compiler, ..self.setup.clone() };
        if let Role::Runner { slot: Some(at), whole } = role {
            let slots = &self.survey.plan.slots;
            let on_device = slots.iter().filter(|slot| slot.gpu == slots[at].gpu).count();
            setup.uuid.clone_from(&self.survey.capacity.slots[at].uuid);
            setup.partition = slots[at].partition.filter(|_| !whole);
            let has_other_jobs = self.survey.plan.solo_sharing != Sharing::Alone;
            setup.has_neighbours = has_other_jobs || (on_device > 1 && !whole);
        }
        setup
    }
}

//! All that an agent sets up for a run. It outlasts a broken link.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::AgentSettings;
use super::cleanup::{Cleanup, CleanupItem};
use super::data_files::{self, FileFetcher};
use super::program_messages::{self, ProgramSetup};
use super::scratch::Scratch;
use super::supervisor::{Layout, SlotLayout, Subject};
use super::survey::Survey;
use crate::backend::build::{self, Visibility};
use crate::gpu::Share;
use crate::protocol::child::Setup;
use crate::protocol::{LogStream, RunSetup, Stage, Workload};
use crate::slurm;
use crate::spec::{BackendKind, Point, Role, Spec};
use crate::task::Sharing;

pub struct Node {
    pub run_setup: RunSetup,
    pub share: Share,
    /// Begins the mark of every process that the agent starts.
    pub mark: String,
    /// What compilers and workers are told, before what depends on the slot.
    setup: Option<(Setup, Arc<Visibility>)>,
    pub logs: PathBuf,
    /// The driver cannot see `logs`.
    pub sends_logs: bool,
    warning_reaches_programs: bool,
    // These three are dropped, and so cleaned up, in this order.
    pub survey: Survey,
    pub cleanup: Arc<Cleanup>,
    scratch: Scratch,
}

impl Node {
    /// The error is for the user.
    pub async fn set_up(
        settings: &AgentSettings,
        run_setup: RunSetup,
        mark: String,
        fetcher: FileFetcher,
    ) -> Result<Self, String> {
        let spec = spec_of(&run_setup).cloned();
        // Otherwise this node would fail its tasks so quickly that it was given most of them.
        let directory = directory_of(&run_setup);
        let runs_programs = spec.as_ref().is_none_or(|spec| spec.backend == BackendKind::Command);
        if runs_programs && !directory.is_dir() {
            return Err(program_messages::missing_directory(directory));
        }
        let holds_programs = spec.as_ref().is_some_and(|spec| match spec.backend {
            BackendKind::Command => spec.has_build_step(),
            backend => backend.info().scratch_must_be_executable,
        });
        let cleanup =
            Cleanup::start().map_err(|error| format!("cannot start a process: {error}"))?;
        let cleanup = Arc::new(cleanup);
        let scratch = Scratch::create(holds_programs)?;
        cleanup.register(&CleanupItem::Scratch(scratch.root().into()));
        cleanup.register(&CleanupItem::Processes(mark.clone()));

        let survey = spawn_blocking({
            let (run_setup, share) = (run_setup.clone(), settings.share.clone());
            let cleanup = cleanup.clone();
            move || Survey::take(&run_setup, &share, &cleanup)
        });
        let setup = match spec.filter(|spec| spec.backend != BackendKind::Command) {
            Some(spec) => unpack(spec, settings, &run_setup, &scratch, fetcher).await.map(Some),
            None => Ok(None),
        };
        let survey = survey.await.map_err(|error| error.to_string())??;
        let shared_logs = match &run_setup.workload {
            Workload::Batch(batch) if batch.output.join(&batch.marker).exists() => {
                Some(batch.output.join(LogStream::DIRECTORY))
                    .filter(|logs| fs::create_dir_all(logs).is_ok())
            }
            _ => None,
        };
        Ok(Self {
            run_setup,
            share: settings.share.clone(),
            mark,
            setup: setup?,
            sends_logs: shared_logs.is_none(),
            logs: shared_logs.map_or_else(|| scratch.fresh("logs"), Ok)?,
            warning_reaches_programs: runs_programs
                && settings.share.under_slurm
                && slurm::signals_descendants(),
            survey,
            cleanup,
            scratch,
        })
    }

    pub fn spec(&self) -> Option<&Arc<Spec>> {
        spec_of(&self.run_setup)
    }

    pub fn subject(&self) -> Subject {
        match (&self.setup, self.spec()) {
            (Some((setup, visibility)), _) => {
                Subject::Kernels(setup.spec.clone(), visibility.clone())
            }
            (None, Some(spec)) => Subject::Commands(spec.clone()),
            (None, None) => Subject::Jobs,
        }
    }

    /// For a new supervisor, which knows nothing of what an earlier one built.
    pub fn layout(&self) -> Result<Layout, String> {
        let Survey { plan, capacity, .. } = &self.survey;
        let slots = plan.slots.iter().zip(&capacity.slots).map(|(slot, info)| SlotLayout {
            gpu: slot.gpu,
            class: info.class.clone(),
            target: info.target.clone(),
        });
        let parallel = self.run_setup.slots.parallel.map_or(usize::MAX, |slots| slots as usize);
        Ok(Layout {
            slots: slots.collect(),
            compilers: plan.compilers as usize,
            cores: self.share.core_count.min(parallel),
            builds: self.scratch.fresh("builds")?,
        })
    }

    /// For a compiler, or for the worker of a slot, with or without the whole device.
    pub fn setup(&self, worker: Option<(usize, bool)>) -> Option<Setup> {
        let mut setup = self.setup.as_ref()?.0.clone();
        if let Some((at, whole)) = worker {
            let slots = &self.survey.plan.slots;
            let on_device = slots.iter().filter(|slot| slot.gpu == slots[at].gpu).count();
            setup.uuid.clone_from(&self.survey.capacity.slots[at].uuid);
            setup.partition = slots[at].partition.filter(|_| !whole);
            let has_strangers = self.survey.plan.solo_sharing != Sharing::Alone;
            setup.has_neighbours = has_strangers || (on_device > 1 && !whole);
        }
        Some(setup)
    }

    pub fn program_setup(&self, is_builder: bool) -> ProgramSetup {
        let directory = directory_of(&self.run_setup).into();
        let (logs, spec) = (self.logs.clone(), self.spec().cloned());
        ProgramSetup {
            directory,
            logs,
            spec,
            is_builder,
            ignores_warning: self.warning_reaches_programs,
        }
    }
}

pub fn spec_of(run_setup: &RunSetup) -> Option<&Arc<Spec>> {
    match &run_setup.workload {
        Workload::Tuning { spec, .. } => Some(spec),
        Workload::Batch(_) => None,
    }
}

/// Where users' programs run.
fn directory_of(run_setup: &RunSetup) -> &Path {
    match &run_setup.workload {
        Workload::Tuning { spec, .. } => &spec.directory,
        Workload::Batch(batch) => &batch.directory,
    }
}

/// Puts a kernel's sources and data files where its compilers and workers can read them.
async fn unpack(
    spec: Arc<Spec>,
    settings: &AgentSettings,
    run_setup: &RunSetup,
    scratch: &Scratch,
    fetcher: FileFetcher,
) -> Result<(Setup, Arc<Visibility>), String> {
    let source_dir = scratch.fresh("sources")?;
    build::write_sources(&spec, &source_dir).map_err(|error| {
        format!("cannot write the sources to {}: {error}", source_dir.display())
    })?;
    let visibility = spawn_blocking({
        let (spec, source_dir) = (spec.clone(), source_dir.clone());
        move || {
            let visibility = Visibility::new(&spec, &source_dir);
            // The first use reads the headers, which is better done here than by the supervisor.
            let point = Point { config: &spec.default_config(), size: 0, sm_count: Some(1) };
            if let Ok(recipe) = spec.recipe(point, Role::Candidate) {
                visibility.narrow(recipe);
            }
            Arc::new(visibility)
        }
    });
    let needed = match run_setup.workload {
        Workload::Tuning { stage: Stage::Measure, .. } => &spec.data_files[..],
        _ => &[],
    };
    let data_files = data_files::gather(needed, &scratch.fresh("data")?, fetcher).await?;
    let chosen = settings.cache_dir.clone().or_else(|| run_setup.cache_dir.clone());
    let cache_dir = chosen.or_else(build::default_cache_dir).filter(|_| run_setup.cache_bytes > 0);
    let setup = Setup {
        spec,
        source_dir,
        data_files,
        scratch_dir: scratch.fresh("tmp")?,
        cache_dir,
        cache_bytes: run_setup.cache_bytes,
        uuid: None,
        partition: None,
        has_neighbours: false,
    };
    Ok((setup, visibility.await.map_err(|error| error.to_string())?))
}

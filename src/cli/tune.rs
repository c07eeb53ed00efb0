//! The `tune` command, and the reading of a spec that `once` and `compile` share with it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;

use super::directory::Work;
use super::options::{Scheduler, WinnerFor};
use super::session::{self, RunPlan, RunSession};
use super::{Exit, Options, bad_input, output, staleness};
use crate::backend::build;
use crate::driver::{Metrics, Problem, Size, Stage, Tuning, TuningSettings, UsesCores, Workload};
use crate::gpu::Division;
use crate::journal::{self, ParameterValues, SizeEntry, Start, Subject, TuningSubject};
use crate::search::{self, Prior};
use crate::space::Space;
use crate::spec::{self, BackendKind, CacheState, Hardware, Objective, Parameter, Point, Spec};
use crate::task::Digest;
use crate::worker::precheck;
use crate::{expr, recording};

/// Tune a kernel or a program, alone, under srun or in an sbatch script
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  ktune-slurm tune spec.yaml
  srun -N4 -c16 --gres=gpu:1 ktune-slurm tune spec.yaml
  ktune-slurm tune spec.yaml --strategy bayes_opt --max-evaluations 200 --output runs/a")]
pub struct Args {
    /// A YAML spec or a T1 file
    #[arg(default_value = "spec.yaml")]
    pub spec: PathBuf,
}

/// A spec with the command line's overrides, and its spaces.
pub struct CheckedSpec {
    pub spec: Arc<Spec>,
    /// One for each problem size.
    pub spaces: Vec<Arc<Space>>,
    /// The strategy for each space. Empty if nothing is searched.
    pub choices: Vec<search::Choice>,
}

pub fn run(options: &Options, args: &Args) -> anyhow::Result<Exit> {
    session::take_part(options, |session| {
        search(session, options, &args.spec, load(options, &args.spec)?, None)
    })
}

/// Tunes the spec that was read from `path`. A script's `metrics` replace the spec's.
pub fn search(
    mut session: RunSession<'_>,
    options: &Options,
    path: &Path,
    spec: Spec,
    metrics: Option<Metrics>,
) -> anyhow::Result<Exit> {
    let checked_spec = CheckedSpec::of(spec)?;
    let spec = checked_spec.spec.clone();
    let prior = load_prior(options, &spec.parameters, &spec.objectives)?;
    let history = session::history(options, &std::path::absolute(path)?.to_string_lossy());
    let timings = history.as_ref().map(|history| history.load()).unwrap_or_default();
    let mut settings = checked_spec.settings(options);
    settings.follows_time &=
        metrics.is_none() || spec.objectives.iter().all(|it| it.name == "time");
    let problem =
        metrics.map_or_else(|| checked_spec.problem(), |it| checked_spec.problem_with(it));
    let mut tuning = Tuning::new(problem, settings, prior, timings);
    let mut start = checked_spec.start_record((!session.serves_a_script()).then_some(path));
    let inspected = staleness::inspect(&checked_spec.spec, &checked_spec.spaces, path)?;
    if let Some(file) = &inspected.shared_file {
        output::remark(format_args!(
            "Every configuration compiles {}, so they run one at a time. A `build` step that writes \
             under {{build_dir}} would let them run side by side.",
            file.display()
        ));
        session.use_one_slot();
    }
    let mut store = session.open_store(&work(path))?;
    start.inputs.extend(compiler_input(&spec, &store.directory));
    staleness::check_tuning(&mut store, &mut start, Some(inspected), session.patience(), options)?;
    store.resume(&start.inputs, |entry| tuning.restore(entry))?;
    if let Some(choice) = checked_spec.choices.first() {
        output::remark(&choice.sentence);
    }
    let time_limit = spec.strategy.time_limit.map(|limit| limit.as_secs_f64());
    let workload = Workload::Tuning { spec, stage: Stage::Measure };
    let plan =
        RunPlan { task_source: Box::new(tuning), workload, start, store: Some(store), history };
    let end = session.run(plan, time_limit)?;
    Ok(session::exit(&end, end.tally.best.is_some()))
}

/// The compiler's version, on which results also depend. A machine without the compiler, such as a
/// login node, keeps the journal's value.
fn compiler_input(spec: &Spec, directory: &Path) -> Option<(String, String)> {
    const NAME: &str = "compiler version";
    let digest = match build::toolchain(spec) {
        Ok(versions) if versions.is_empty() => return None,
        Ok(versions) => Digest::of(&versions).to_string(),
        Err(_) => journal::read(directory).ok()?.start()?.inputs.get(NAME)?.clone(),
    };
    Some((NAME.into(), digest))
}

/// Makes every check that a run makes before it starts.
pub fn vet(options: &Options, path: &Path) -> anyhow::Result<Arc<Spec>> {
    let CheckedSpec { spec, spaces, .. } = CheckedSpec::of(load(options, path)?)?;
    staleness::inspect(&spec, &spaces, path)?;
    load_prior(options, &spec.parameters, &spec.objectives)?;
    Ok(spec)
}

/// Names the run after the spec's file, or after its directory if the file's stem is `spec`.
pub fn work(path: &Path) -> Work {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let stem = path.file_stem().filter(|&stem| stem != "spec");
    let name = stem.or_else(|| path.parent()?.file_name());
    let name = name.map_or("spec".into(), |name| name.to_string_lossy().into_owned());
    Work { name, file: path.is_file().then_some(path) }
}

/// Reads a spec, and lets the options override it.
pub fn load(options: &Options, path: &Path) -> anyhow::Result<Spec> {
    prepare(options, spec::load(path).map_err(bad_input)?)
}

/// Lets the options override a spec, and chooses its compiler.
pub fn prepare(options: &Options, loaded: spec::Loaded) -> anyhow::Result<Spec> {
    loaded.warnings.iter().for_each(output::warning);
    let mut spec = loaded.spec;
    override_strategy(options, &mut spec.strategy)?;
    search::validate(&spec.strategy, &spec.objectives).map_err(bad_input)?;
    if options.no_verify {
        spec.skip_verification();
    }
    spec.measuring.finalists = options.finalists.or(spec.measuring.finalists);
    spec.measuring.timeout = options.launch_timeout.unwrap_or(spec.measuring.timeout);
    check_sharing(&spec, options.slot_request()?.division)
        .map_err(|why| bad_input(anyhow!(why)))?;
    // The other ranks are waiting for the driver's address.
    let limit = options.connect_timeout / 2;
    let cache = options.cache_directory().map(|directory| (directory, options.cache_size));
    precheck::choose_compiler(&mut spec, &cache, limit).into_iter().for_each(output::remark);
    Ok(spec)
}

pub fn override_strategy(
    options: &Options,
    strategy: &mut spec::StrategySpec,
) -> anyhow::Result<()> {
    if let Some(name) = options.strategy.as_ref().map(|name| name.trim().to_lowercase()) {
        // The spec's options apply only to the spec's own strategy.
        if strategy.name.as_ref().is_some_and(|own| *own != name) {
            strategy.options.clear();
        }
        strategy.name = Some(name);
    }
    for option in &options.strategy_option {
        let (name, value) = option.split_once('=').ok_or_else(|| {
            bad_input(anyhow!("--strategy-option takes NAME=VALUE, and {option:?} has no `=`"))
        })?;
        strategy.options.insert(name.trim().to_owned(), expr::Value::parse_literal(value));
    }
    strategy.max_evaluations = options.max_evaluations.or(strategy.max_evaluations);
    strategy.time_limit = options.time_limit.or(strategy.time_limit);
    strategy.seed = options.seed.or(strategy.seed);
    Ok(())
}

fn check_sharing(spec: &Spec, division: Division) -> Result<(), &'static str> {
    let sets_sms = spec.parameters.iter().any(|parameter| parameter.name == "cuda_sm_percentage");
    match division {
        Division::Mps { percent, .. } if sets_sms && percent < 100 => Err(
            "cuda_sm_percentage runs kernels in green contexts, and under the thread percentage of \
             --mps-share they may spread beyond theirs. Leave out one of the two",
        ),
        Division::Auto { .. } if spec.backend != spec::BackendKind::Command => Err(
            "--mps-share auto is for jobs and commands: kernels are timed, and their times would \
             change with the sharing. Give a fixed share, such as --mps-share 25",
        ),
        Division::Auto { .. } if spec.has_timed_objective() => Err(
            "--mps-share auto cannot be used where the objective is a time or a rate, which would \
             change with the sharing. Give a fixed share, such as --mps-share 25; or, if a `regex` \
             metric is no time, mark it with `timed: false`",
        ),
        Division::Green { .. } if sets_sms => {
            Err("cuda_sm_percentage and --partition green both choose a kernel's SMs; use one")
        }
        Division::Green { .. } if !spec.backend.info().has_green_contexts => Err(
            "--partition green works only for CUDA kernels; to share a GPU between programs, use \
             --mps-share",
        ),
        _ => Ok(()),
    }
}

pub fn load_prior(
    options: &Options,
    parameters: &[Parameter],
    objectives: &[Objective],
) -> anyhow::Result<Option<Prior>> {
    let (Some(path), Some(objective)) = (&options.prior, objectives.first()) else {
        return Ok(None);
    };
    let recording = recording::load(path).map_err(bad_input)?;
    recording.warnings.iter().for_each(output::warning);
    recording.prior_for(parameters, objective).map(Some).map_err(bad_input)
}

pub fn parameter_values(parameters: &[Parameter]) -> Vec<ParameterValues> {
    let values = |parameter: &Parameter| ParameterValues {
        name: parameter.name.clone(),
        values: parameter.values.iter().map(expr::Value::to_json).collect(),
    };
    parameters.iter().map(values).collect()
}

/// False if the search may stop early: it would spend its budget on the slowest configurations.
pub fn goes_longest_first(options: &Options, strategy: &spec::StrategySpec) -> bool {
    options.scheduler == Scheduler::Predictive
        && strategy.time_limit.is_none()
        && strategy.target.is_none()
        && strategy.patience.is_none()
}

impl CheckedSpec {
    pub fn of(spec: Spec) -> anyhow::Result<Self> {
        let spaces = (0..spec.sizes().len()).map(|size| Space::new(spec.space(size)).map(Arc::new));
        let spaces: Vec<_> = spaces.collect::<Result<_, _>>().map_err(bad_input)?;
        let choices = spaces.iter().map(|s| search::choose(s, &spec.strategy, &spec.objectives));
        let choices = choices.collect::<Result<_, _>>().map_err(bad_input)?;
        Ok(Self { spaces, choices, spec: Arc::new(spec) })
    }

    pub fn problem(&self) -> Problem {
        let spec = self.spec.clone();
        self.problem_with(Box::new(move |config, size, time, readings| {
            let sm_count = readings.get("sm_count").map(|&count| count as u32);
            spec.metrics(Point { config, size, sm_count }, time, readings)
        }))
    }

    fn problem_with(&self, metrics: Metrics) -> Problem {
        let spec = &self.spec;
        let sizes = spec.sizes().iter().zip(&self.spaces);
        let sizes =
            sizes.map(|(size, space)| Size { label: size.label.clone(), space: space.clone() });
        Problem::new(spec.parameters.clone(), sizes.collect(), spec.objectives.clone(), metrics)
    }

    pub fn settings(&self, options: &Options) -> TuningSettings {
        let spec = &self.spec;
        let is_command = spec.backend == BackendKind::Command;
        // A program runs once for each configuration, unless the user asks for more.
        let finalists = spec.measuring.finalists.or(is_command.then_some(0));
        TuningSettings {
            strategy: spec.strategy.clone(),
            finalists,
            one_round: false,
            winner_for_share: options.winner_for == WinnerFor::Share,
            default: Some(spec.default_config()),
            default_is_named: spec.has_default(),
            follows_time: spec.objective_follows_time(),
            careful: false,
            longest_first: goes_longest_first(options, &spec.strategy),
            calibrate: finalists != Some(0),
            prefers_gpus: spec.backend.info().hardware == Hardware::GpuOrCpu
                && spec.command_gpus() > 0,
            builds_travel: spec.backend.info().portable_binaries && !spec.uses_sm_count(),
            probe_builds: !is_command && !spec.uses_sm_count(),
            timeout: spec.measuring.timeout.as_secs_f64(),
            compile_timeout: spec.measuring.compile_timeout.as_secs_f64(),
            checks: spec.checks(),
            is_untimed: !spec.has_timed_objective(),
            uses_cores: match spec.backend.info().always_uses_cores {
                true => UsesCores::Always,
                false => UsesCores::WithoutGpu,
            },
            retries_all: is_command,
        }
    }

    /// `file` is the spec's file, if it outlasts the run.
    pub fn start_record(&self, file: Option<&Path>) -> Start {
        let spec = &self.spec;
        let size = |(size, space): (&spec::Size, &Arc<Space>)| SizeEntry {
            label: size.label.clone(),
            constants: size.constants.iter().map(|(name, v)| (name.clone(), v.to_json())).collect(),
            problem_size: size.problem_size.clone(),
            valid: space.valid(),
        };
        let subject = TuningSubject {
            name: spec.name.clone(),
            backend: spec.backend,
            parameters: parameter_values(&spec.parameters),
            sizes: spec.sizes().iter().zip(&self.spaces).map(size).collect(),
            objectives: spec.objectives.clone(),
            strategy: self.choices.first().map(|choice| choice.name.clone()).unwrap_or_default(),
            seed: spec.strategy.seed.unwrap_or(0),
            method: method(spec),
            spec: file.and_then(|it| Some(std::path::absolute(it).ok()?.to_str()?.to_owned())),
        };
        session::start_record(spec.inputs(), Subject::Tuning(subject))
    }
}

fn method(spec: &Spec) -> String {
    let clock = spec.backend.info().timing;
    let samples = match (spec.measuring.iterations, spec.backend) {
        (Some(1), _) | (None, BackendKind::Command) => "one sample".into(),
        (Some(count), _) => format!("{count} samples"),
        (None, _) => "sampled until steady".into(),
    };
    let cache =
        if spec.measuring.cache == CacheState::Cold { ", from a cold L2 cache" } else { "" };
    format!("{clock}, {samples}{cache}")
}

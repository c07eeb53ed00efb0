//! The `once` command.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{anyhow, bail};

use super::session::{self, RunPlan};
use super::store::Store;
use super::tune::{self, CheckedSpec};
use super::{Exit, Options, bad_input};
use crate::driver::{Stage, Tuning, TuningSettings, Workload};
use crate::expr::{self, Value};
use crate::journal;
use crate::space::Space;
use crate::spec::{SpaceSpec, Spec, StrategySpec};
use crate::task::Config;

/// A key in a journal's inputs that shows that `once` wrote the journal.
const MARK: &str = "once";

/// Run and verify one configuration
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  ktune-slurm once spec.yaml --set block_size_x=128 tile_size_x=2
  ktune-slurm once spec.yaml --json")]
pub struct Args {
    /// A YAML spec or a T1 file
    #[arg(default_value = "spec.yaml")]
    spec: PathBuf,
    /// A parameter's value; those not given take the spec's default
    #[arg(long, value_name = "NAME=VALUE", num_args = 1..)]
    set: Vec<String>,
}

pub fn run(options: &Options, args: &Args) -> anyhow::Result<Exit> {
    session::take_part(options, |session| {
        let mut spec = tune::load(options, &args.spec)?;
        spec.strategy = StrategySpec { name: Some("brute_force".into()), ..Default::default() };
        let config = choose(&mut spec, &args.set).map_err(bad_input)?;
        let spaces = (0..spec.sizes().len()).map(|size| only(&spec, size, &config).map(Arc::new));
        let spaces = spaces.collect::<anyhow::Result<_>>().map_err(bad_input)?;
        let checked_spec = CheckedSpec { spec: Arc::new(spec), spaces, choices: Vec::new() };
        let settings = TuningSettings {
            finalists: Some(0),
            default: None,
            careful: true,
            calibrate: false,
            builds_travel: false,
            ..checked_spec.settings(options)
        };
        let mut start = checked_spec.start_record();
        start.inputs.insert(MARK.into(), String::new());
        let plan = RunPlan {
            task_source: Box::new(Tuning::new(checked_spec.problem(), settings, None, Vec::new())),
            start,
            store: options.output.as_deref().map(|path| store(path, options.fresh)).transpose()?,
            workload: Workload::Tuning { spec: checked_spec.spec, stage: Stage::Measure },
            history: None,
        };
        let end = session.run(plan, None)?;
        Ok(session::exit(&end, end.tally.best.is_some()))
    })
}

/// Uses a subdirectory if `directory` holds a tuning run, so that the run is not replaced.
fn store(directory: &Path, fresh: bool) -> anyhow::Result<Store> {
    let holds_a_run = journal::read(directory)
        .is_ok_and(|run| run.start().is_some_and(|start| !start.inputs.contains_key(MARK)));
    Store::open(if holds_a_run { directory.join(MARK) } else { directory.into() }, fresh)
}

/// The default configuration with these settings. A value that is not in its list is added to it.
fn choose(spec: &mut Spec, settings: &[String]) -> anyhow::Result<Config> {
    let mut config = spec.default_config();
    let mut given: Vec<usize> = Vec::new();
    for setting in settings {
        let (name, text) = setting
            .split_once('=')
            .ok_or_else(|| anyhow!("--set takes NAME=VALUE, and {setting:?} has no `=`"))?;
        let Some(at) = spec.parameters.iter().position(|parameter| parameter.name == name.trim())
        else {
            let names: Vec<&str> = spec.parameters.iter().map(|p| p.name.as_str()).collect();
            match expr::nearest(name, names.iter().copied()) {
                Some(nearest) => bail!("--set {name}: no such parameter; did you mean {nearest}?"),
                None => bail!("--set {name}: no such parameter; the spec has {}", names.join(", ")),
            }
        };
        if given.contains(&at) {
            bail!("--set gives {name} twice");
        }
        given.push(at);
        let (value, values) = (Value::parse_literal(text), &mut spec.parameters[at].values);
        let known =
            values.iter().position(|known| known.equals(&value) || known.as_str() == Some(text));
        if known.is_none()
            && value.as_f64().is_none()
            && values.iter().all(|v| v.as_f64().is_some())
        {
            bail!("--set {name}: its values are numbers, and {text:?} is not one");
        }
        config.0[at] = known.unwrap_or(values.len()) as u32;
        values.extend(known.is_none().then_some(value));
    }
    Ok(config)
}

/// The space that holds this configuration alone.
fn only(spec: &Spec, size: usize, config: &Config) -> anyhow::Result<Space> {
    let values: Vec<Value> = config.values(&spec.parameters).map(|(_, v)| v.clone()).collect();
    for restriction in &spec.space(size).restrictions {
        if !restriction.eval(&values).is_ok_and(|holds| holds.is_true()) {
            let chosen = config.describe(&spec.parameters);
            bail!(
                "{chosen} breaks the restriction `{restriction}`; choose other values with --set"
            );
        }
    }
    let space = SpaceSpec { parameters: spec.parameters.clone(), ..SpaceSpec::default() };
    Ok(Space::of_configs(space, vec![config.clone()])?)
}

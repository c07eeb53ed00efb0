//! Reads metrics, objectives, and how to search and measure.

use std::collections::BTreeSet;
use std::time::Duration;

use super::keys;
use super::names::read_value;
use super::reader::Reader;
use crate::spec::error::Checked;
use crate::spec::metrics::{Metric, READINGS, Rule, compile_pattern};
use crate::spec::text::only_match;
use crate::spec::yaml::{Entry, Yaml};
use crate::spec::{
    BackendKind, CacheState, Direction, Measuring, Objective, Observer, StrategySpec,
};

const MOST_METRICS: usize = 256;
const KERNEL_TIMEOUT: Duration = Duration::from_secs(60);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(3600);
const COMPILE_TIMEOUT: Duration = Duration::from_secs(300);
const BUILD_TIMEOUT: Duration = Duration::from_secs(1800);

/// The metrics whose direction Kernel Tuner knows from their names.
const MAXIMIZED: &[&str] = &[
    "GFLOP/s", "TFLOP/s", "GB/s", "TB/s", "GFLOPS/W", "TFLOPS/W", "GFLOP/J", "TFLOP/J", "fitness",
];
const MINIMIZED: &[&str] = &["energy", "cost", "loss"];

pub struct Goals {
    pub metrics: Vec<Metric>,
    pub objectives: Vec<Objective>,
    pub strategy: StrategySpec,
    pub measuring: Measuring,
}

pub fn read(reader: &mut Reader, root: &Yaml, backend: BackendKind) -> Checked<Goals> {
    let metrics = read_metrics(reader, root, backend)?;
    let objectives = match root.get("objective") {
        Some(node) => read_objectives(node, &metrics, root, backend)?,
        None => vec![Objective { name: "time".into(), direction: Direction::Minimize }],
    };
    let first = reader.layout.first_measured();
    let named = READINGS.iter().enumerate().filter(|(at, (name, _))| {
        let is_objective = objectives.iter().any(|objective| objective.name == *name);
        reader.used.contains(&(first + at))
            || (is_objective && metrics.iter().all(|metric| metric.name != *name))
    });
    let mut observers: BTreeSet<_> = named.filter_map(|(_, (_, observer))| *observer).collect();
    let choices: Vec<(&str, Observer)> =
        READINGS.iter().filter_map(|&(name, observer)| Some((name, observer?))).collect();
    for node in root.items_of("observers") {
        if let Some(reason) = unavailable("power", root, backend) {
            return Err(node.flaw(reason));
        }
        observers.insert(node.choice("observer", &choices)?);
    }
    let (timeout, compile_timeout) = match backend {
        BackendKind::Command => (COMMAND_TIMEOUT, BUILD_TIMEOUT),
        _ => (KERNEL_TIMEOUT, COMPILE_TIMEOUT),
    };
    let cache = |node: &Yaml| {
        node.choice("cache state", &[("warm", CacheState::Warm), ("cold", CacheState::Cold)])
            .map_err(|flaw| {
                flaw.help(
                    "it is `warm` or `cold`; results are kept in the directory that --output names",
                )
            })
    };
    let measuring = Measuring {
        iterations: root.optional("iterations", |node| node.whole(1..=100_000))?,
        cache: root.optional("cache", cache)?.unwrap_or_default(),
        observers: observers.into_iter().collect(),
        finalists: root.optional("finalists", |node| node.whole(0..=1000))?,
        timeout: root.optional("timeout", Yaml::duration)?.unwrap_or(timeout),
        compile_timeout: root
            .optional("compile_timeout", Yaml::duration)?
            .unwrap_or(compile_timeout),
    };
    if measuring.cache == CacheState::Cold && backend != BackendKind::Cuda {
        return Err(root.required("cache")?.flaw("only a CUDA kernel's cache can be cleared"));
    }
    let strategy =
        root.optional("strategy", |node| read_strategy(reader, node))?.unwrap_or_default();
    Ok(Goals { metrics, objectives, strategy, measuring })
}

/// Why this spec can never have a reading.
fn unavailable(reading: &str, root: &Yaml, backend: BackendKind) -> Option<&'static str> {
    let is_verified = || {
        root.get("verify").is_some_and(|verify| verify.get("reference").is_some())
            || root.items_of("arguments").iter().any(|argument| argument.get("expected").is_some())
    };
    match (reading, backend) {
        ("time", _) => None,
        (_, BackendKind::Command) => {
            Some("a command has only `time` and the metrics that it prints")
        }
        ("max_abs_error" | "max_rel_error", _) => {
            (!is_verified()).then_some("errors are known only with `verify` or `expected`")
        }
        (_, BackendKind::C | BackendKind::Cpp) => Some("only a kernel on a GPU has this reading"),
        _ => None,
    }
}

fn read_metrics(reader: &mut Reader, root: &Yaml, backend: BackendKind) -> Checked<Vec<Metric>> {
    let entries = root.entries_of("metrics")?;
    if let Some(entry) = entries.get(MOST_METRICS) {
        return Err(entry.flaw(format!("a spec has {MOST_METRICS} metrics at most")));
    }
    let mut scope = reader.scope.clone();
    let first = reader.layout.first_measured();
    for (at, &(name, _)) in READINGS.iter().enumerate() {
        match unavailable(name, root, backend) {
            _ if scope.is_bound(name) => {}
            Some(reason) => scope.forbid(name, reason),
            None => scope.bind_slot(name, first + at),
        }
    }
    for entry in entries {
        scope.forbid(&entry.name, "a metric can use only those above it");
    }
    let mut metrics = Vec::new();
    for entry in entries {
        let name = &*entry.name;
        if scope.is_bound(name) {
            let what = if name == "time" {
                "the measured time"
            } else {
                "a parameter, a constant or a reading"
            };
            return Err(entry
                .flaw(format!("`{name}` already names {what}"))
                .help("give the metric another name"));
        }
        let rule = match entry.value.is_map() && entry.value.lambda_body().is_none() {
            true => read_pattern(entry, backend)?,
            false => Rule::Computed(reader.expression_in(&entry.value, &scope)?),
        };
        scope.bind_slot(name, first + READINGS.len() + metrics.len());
        metrics.push(Metric { name: name.into(), rule });
    }
    Ok(metrics)
}

fn read_pattern(entry: &Entry, backend: BackendKind) -> Checked<Rule> {
    entry.value.allow_keys(&["regex"])?;
    let node = entry.value.required("regex")?;
    if backend != BackendKind::Command {
        return Err(node.flaw("only a command prints text to search"));
    }
    let regex = compile_pattern(node.text()?).map_err(|error| {
        let cause = error.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        node.flaw(format!("this is not a valid regex: {cause}"))
    })?;
    if regex.captures_len() == 1 && regex.as_str().contains(['=', ':', ' ']) {
        return Err(node
            .flaw("the regex has no group")
            .help("put the number in parentheses, as in 'rate=([0-9.]+)'"));
    }
    Ok(Rule::Printed { pattern: regex.as_str().into(), compiled: Default::default() })
}

fn read_objectives(
    node: &Yaml,
    metrics: &[Metric],
    root: &Yaml,
    backend: BackendKind,
) -> Checked<Vec<Objective>> {
    let mut stated = Vec::new();
    for item in node.items() {
        if !item.is_map() {
            stated.push((item, None));
            continue;
        }
        item.allow_keys(&["minimize", "maximize", "minimise", "maximise"])?;
        for entry in item.entries()? {
            let direction = if entry.name.starts_with("min") {
                Direction::Minimize
            } else {
                Direction::Maximize
            };
            stated.extend(entry.value.items().iter().map(|name| (name, Some(direction))));
        }
    }
    let mut objectives: Vec<Objective> = Vec::new();
    for (node, direction) in stated {
        let written = node.text()?.trim();
        let readings = || READINGS.iter().map(|&(name, _)| name);
        let all = || metrics.iter().map(|metric| metric.name.as_str()).chain(readings());
        let name = only_match(written, all()).unwrap_or(written);
        let is_metric = metrics.iter().any(|metric| metric.name == name);
        if !is_metric && !readings().any(|reading| reading == name) {
            let known = metrics.iter().map(|metric| metric.name.as_str());
            let known =
                known.chain(readings().filter(|name| unavailable(name, root, backend).is_none()));
            return Err(node.flaw(format!("`{name}` is not a metric")).suggest(name, known));
        }
        if let Some(reason) = unavailable(name, root, backend).filter(|_| !is_metric) {
            return Err(node.flaw(format!("`{name}` cannot be used here")).help(reason));
        }
        if objectives.iter().any(|known| known.name == name) {
            return Err(node.flaw(format!("`{name}` is an objective twice")));
        }
        let direction = match direction {
            Some(direction) => direction,
            None if MAXIMIZED.contains(&name) => Direction::Maximize,
            None if !is_metric || MINIMIZED.contains(&name) => Direction::Minimize,
            None => {
                return Err(node
                    .flaw(format!("is more or less of `{name}` better?"))
                    .help(format!("write `{{maximize: {name}}}` or `{{minimize: {name}}}`")));
            }
        };
        objectives.push(Objective { name: name.into(), direction });
    }
    if objectives.is_empty() {
        return Err(node.flaw("there is no objective here").help("write `objective: time`"));
    }
    Ok(objectives)
}

fn read_strategy(reader: &mut Reader, node: &Yaml) -> Checked<StrategySpec> {
    let name = |node: &Yaml| Ok(node.text()?.trim().to_lowercase().replace(['-', ' '], "_"));
    if !node.is_map() {
        return Ok(StrategySpec { name: Some(name(node)?), ..StrategySpec::default() });
    }
    let is_far = |entry: &&Entry| {
        crate::expr::nearest(&entry.name, keys::STRATEGY.iter().copied()).is_none()
    };
    if let Some(entry) = node.entries()?.iter().find(is_far) {
        let help = format!(
            "a strategy's own options go under `options`; the keys here are {}",
            keys::STRATEGY.join(", ")
        );
        return Err(entry.flaw(format!("unknown key `{}`", entry.name)).help(help));
    }
    node.allow_keys(keys::STRATEGY)?;
    let count = |node: &Yaml| node.whole(1..=u64::MAX);
    let mut strategy = StrategySpec {
        name: node.optional("name", name)?,
        options: Default::default(),
        seed: node.optional("seed", |seed| seed.whole(0..=u64::MAX))?,
        max_evaluations: node.optional("max_evaluations", count)?,
        time_limit: node.optional("time_limit", Yaml::duration)?,
        target: node.optional("target", Yaml::number)?,
        patience: node.optional("patience", count)?,
    };
    for Entry { name, value, .. } in node.entries_of("options")? {
        // Kernel Tuner keeps its budgets among the options, with the time in seconds.
        match &**name {
            "max_fevals" => {
                strategy.max_evaluations = strategy.max_evaluations.or(Some(count(value)?))
            }
            "time_limit" => {
                let seconds = value.whole(1..=u64::from(u32::MAX)).map(Duration::from_secs);
                strategy.time_limit =
                    strategy.time_limit.or(Some(seconds.or_else(|_| value.duration())?));
            }
            _ => {
                let value = read_value(value, &reader.names.shared, &mut reader.quota)?;
                strategy.options.insert(name.to_string(), value);
            }
        }
    }
    Ok(strategy)
}

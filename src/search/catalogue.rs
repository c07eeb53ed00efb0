//! Finds the strategy that a spec names, or chooses one.

use super::SearchError;
use super::options::Options;
use super::strategies::ALL;
use super::strategy::Strategy;
use crate::expr::Value;
use crate::space::Space;
use crate::spec::{Objective, StrategySpec};
use crate::task::Config;

/// With no strategy named, a space up to this size is searched in full.
const SMALL_SPACE: u64 = 1000;
/// With no strategy named, a larger space gets this many evaluations.
const CHOSEN_BUDGET: u64 = 400;

#[derive(Debug, Clone, PartialEq)]
pub struct Choice {
    pub name: String,
    pub budget: Option<u64>,
    /// Describes the search for the user, with the reason if the strategy was chosen automatically.
    pub sentence: String,
}

pub struct Plan {
    pub strategy: Box<dyn Strategy>,
    pub choice: Choice,
    pub start: Option<Config>,
}

struct Configured {
    name: &'static str,
    strategy: Box<dyn Strategy>,
    max_evaluations: Option<u64>,
    start: Option<Vec<Value>>,
}

/// Checks the strategy's name and options, which needs no space.
pub fn validate(spec: &StrategySpec, objectives: &[Objective]) -> Result<(), SearchError> {
    configure(spec.name.as_deref().unwrap_or(guided(objectives)), spec).map(drop)
}

/// What a search of this space would do. It also checks the options that refer to parameters.
pub fn choose(
    space: &Space,
    spec: &StrategySpec,
    objectives: &[Objective],
) -> Result<Choice, SearchError> {
    plan(space, spec, objectives).map(|plan| plan.choice)
}

pub fn plan(
    space: &Space,
    spec: &StrategySpec,
    objectives: &[Objective],
) -> Result<Plan, SearchError> {
    let mut configured = configure(spec.name.as_deref().unwrap_or(guided(objectives)), spec)?;
    configured.strategy.check(space)?;
    let limit =
        configured.max_evaluations.into_iter().chain(configured.strategy.limit(space)).min();
    let is_limited = limit.is_some() || spec.time_limit.is_some();
    let mut default = configured.strategy.default_budget(space);
    let mut reason = "";
    if spec.name.is_none() {
        if space.valid().is_some_and(|valid| valid <= limit.unwrap_or(SMALL_SPACE)) {
            let plain = configure("brute_force", &StrategySpec::default())?;
            (configured.name, configured.strategy, default) = (plain.name, plain.strategy, None);
            reason = match limit {
                Some(_) => ", chosen because the budget covers the space",
                None => ", chosen because the space is small",
            };
        } else {
            default = Some(CHOSEN_BUDGET);
            reason = match limit {
                Some(_) => ", chosen because the space is larger than the budget",
                None => ", chosen because the space is large",
            };
        }
    }
    let budget = if is_limited { limit } else { default };
    let sentence = format!("{}{reason}: {}", configured.name, extent(space, budget, is_limited));
    let start = configured.start.map(|values| locate(space, configured.name, values));
    Ok(Plan {
        strategy: configured.strategy,
        choice: Choice { name: configured.name.into(), budget, sentence },
        start: start.transpose()?,
    })
}

fn guided(objectives: &[Objective]) -> &'static str {
    if objectives.len() > 1 { "nsga2" } else { "bayes_opt" }
}

fn configure(name: &str, spec: &StrategySpec) -> Result<Configured, SearchError> {
    let wanted = name.trim().replace('-', "_");
    let Some(&(name, build)) = ALL.iter().find(|(known, _)| known.eq_ignore_ascii_case(&wanted))
    else {
        let known = ALL.iter().map(|(name, _)| *name).collect();
        return Err(SearchError::UnknownStrategy { name: name.into(), known });
    };
    let mut options = Options::new(name, &spec.options);
    let strategy = build(&mut options)?;
    let max_evaluations = spec.max_evaluations.or(options.count("max_fevals", 1..=u64::MAX)?);
    let start = options.list("x0")?;
    // Kernel Tuner can let a strategy stray outside the restrictions. Here none ever does.
    options.flag("constraint_aware", true)?;
    options.finish()?;
    Ok(Configured { name, strategy, max_evaluations, start })
}

fn extent(space: &Space, budget: Option<u64>, chosen_by_user: bool) -> String {
    let size = match space.valid() {
        Some(1) => return "the only configuration".into(),
        Some(valid) => format!("{valid} configurations"),
        None => format!("about {:.1e} configurations", space.estimate()),
    };
    match budget.filter(|&budget| space.valid().is_none_or(|valid| budget < valid)) {
        None => format!("all {size}"),
        Some(budget) if chosen_by_user => format!("{budget} of {size}"),
        Some(budget) => {
            format!("up to {budget} of {size} (the default budget; --max-evaluations changes it)")
        }
    }
}

fn locate(
    space: &Space,
    strategy: &'static str,
    values: Vec<Value>,
) -> Result<Config, SearchError> {
    let parameters = &space.spec().parameters;
    let positions = parameters.iter().zip(&values).map(|(parameter, value)| {
        parameter.values.iter().position(|other| other.equals(value)).map(|at| at as u32)
    });
    let config: Option<Config> = positions.collect();
    config.filter(|config| values.len() == parameters.len() && space.contains(config)).ok_or_else(
        || SearchError::BadOption {
            strategy,
            name: "x0",
            found: format!("`{}`", Value::List(values.into())),
            expected: "a valid configuration: one value for each parameter, in order".into(),
        },
    )
}

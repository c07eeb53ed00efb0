//! Hill climbing, which the local searches share.

use rand::seq::SliceRandom;

use super::SearchError;
use super::moves::{self, Reach};
use super::options::Options;
use super::walkers::{Walk, Walker};
use crate::expr::Value;
use crate::space::Space;
use crate::task::Config;

/// Kernel Tuner's default budget for every local search.
pub const DEFAULT_BUDGET: u64 = 100;

#[derive(Clone)]
pub struct Climb {
    strategy: &'static str,
    reach: Reach,
    /// Move at the first improvement, not the best of the neighbourhood.
    greedy: bool,
    shuffled: bool,
    /// The parameters to vary, by position or name.
    order: Option<Vec<Value>>,
}

impl Climb {
    /// Reads `neighbor` and `restart`, and visits neighbours in random order.
    pub fn from_options(options: &mut Options, greedy: bool) -> Result<Self, SearchError> {
        Ok(Self {
            strategy: options.strategy(),
            reach: Reach::from_options(options)?,
            greedy: options.flag("restart", greedy)?,
            shuffled: true,
            order: None,
        })
    }

    /// Reads `order` and `randomize` too.
    pub fn with_order(self, options: &mut Options, shuffled: bool) -> Result<Self, SearchError> {
        let order = options.list("order")?;
        let shuffled = options.flag("randomize", shuffled && order.is_none())?;
        if shuffled && order.is_some() {
            return Err(SearchError::BadOption {
                strategy: self.strategy,
                name: "randomize",
                found: "true".into(),
                expected: "false where `order` is given".into(),
            });
        }
        Ok(Self { order, shuffled, ..self })
    }

    /// Climbs to a local optimum, and returns it with its cost.
    pub async fn from(&self, walker: &mut Walker, start: Config) -> (Config, f64) {
        let mut axes = self.axes(&walker.space).unwrap_or_default();
        let mut cost = walker.cost(&start).await;
        let mut here = start;
        loop {
            let mut neighbours = Vec::new();
            for &axis in &axes {
                let along =
                    moves::along(&walker.space, &here, axis, self.reach, &mut walker.random);
                neighbours.extend(along);
            }
            if self.shuffled {
                neighbours.shuffle(&mut walker.random);
            }
            // A greedy climber evaluates several neighbours at once only if there are spare slots.
            let batch = if self.greedy { walker.width().div_ceil(2) } else { neighbours.len() };
            let mut better = None;
            for batch in neighbours.chunks(batch.max(1)) {
                let costs = walker.costs(batch).await;
                let best = batch.iter().zip(costs).min_by(|a, b| a.1.total_cmp(&b.1));
                better = best.filter(|best| best.1 < cost);
                if better.is_some() {
                    break;
                }
            }
            let Some((next, next_cost)) = better else { return (here, cost) };
            // Continue with the parameter after the one that just changed.
            let changed = axes.iter().position(|&axis| next.0[axis] != here.0[axis]);
            axes.rotate_left(changed.map_or(0, |changed| changed + 1));
            (here, cost) = (next.clone(), next_cost);
        }
    }

    fn axes(&self, space: &Space) -> Result<Vec<usize>, SearchError> {
        let Some(order) = &self.order else { return Ok(moves::axes(space)) };
        let parameters = &space.spec().parameters;
        let find = |item: &Value| match item {
            Value::Str(name) => parameters.iter().position(|parameter| parameter.name == **name),
            _ => usize::try_from(item.as_int()?).ok().filter(|&at| at < parameters.len()),
        };
        let axes: Option<Vec<_>> = order.iter().map(find).collect();
        let is_repeated = |axes: &[usize]| (1..axes.len()).any(|at| axes[..at].contains(&axes[at]));
        axes.filter(|axes| !axes.is_empty() && !is_repeated(axes)).ok_or_else(|| {
            SearchError::BadOption {
                strategy: self.strategy,
                name: "order",
                found: format!("`{}`", Value::List(order.as_slice().into())),
                expected: "a list of parameters, each once, by name or by position from 0".into(),
            }
        })
    }
}

/// Multi-start local search: each walker climbs once, and the next starts elsewhere.
impl Walk for Climb {
    async fn walk(self, mut walker: Walker, start: Config) {
        self.from(&mut walker, start).await;
    }

    fn default_budget(&self) -> u64 {
        DEFAULT_BUDGET
    }

    fn check(&self, space: &Space) -> Result<(), SearchError> {
        self.axes(space).map(drop)
    }
}

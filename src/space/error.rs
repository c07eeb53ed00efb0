//! Why a space cannot be built, and which restriction is to blame.

use super::grouping::Rule;
use super::listing::{self, Listing};
use super::program::Program;
use crate::expr::Expr;
use crate::spec::{Config, SpaceSpec};

#[derive(Debug, thiserror::Error)]
pub enum SpaceError {
    #[error(
        "the space is empty: no configuration meets the restriction `{restriction}`{}\n\
         Loosen it, or give its parameters other values.",
        together_with(with)
    )]
    Empty { restriction: String, with: Vec<String> },
    #[error(
        "the space is too large to list, and a long search found no configuration that meets the \
         restriction `{restriction}` and those before it\n\
         Loosen it, or shorten the value lists."
    )]
    NoneFound { restriction: String },
    #[error(
        "the restriction `{restriction}` cannot be evaluated{values}: {cause}\n\
         Remove the value, or add a restriction that rules it out."
    )]
    Unevaluable { restriction: String, values: String, cause: String },
    #[error("the space is empty: parameter `{0}` has no values")]
    NoValues(String),
    #[error("the space is empty: no recorded configuration has values that the spec lists")]
    NoConfigurations,
}

fn together_with(others: &[String]) -> String {
    match others {
        [] => String::new(),
        _ => format!(" together with `{}`", others.join("` and `")),
    }
}

impl SpaceError {
    /// Names the first restriction that leaves nothing, and the earlier ones that it needs for that.
    pub(super) fn empty(spec: &SpaceSpec, members: &[usize], rules: &[Rule], work: u64) -> Self {
        /// Finding the accomplices lists the group once for each.
        const MAX_SUSPECTS: usize = 24;
        let is_empty = |restrictions: &[usize]| {
            let rules = rules.iter().filter(|rule| restrictions.contains(&rule.restriction));
            let program = Program::new(spec, members, &rules.cloned().collect::<Vec<_>>());
            matches!(listing::list(&program, work / 8), Listing::Empty)
        };
        let mut suspects: Vec<usize> = rules.iter().map(|rule| rule.restriction).collect();
        suspects.dedup();
        let places: Vec<usize> = (1..suspects.len()).collect();
        let innocent = places.partition_point(|&count| !is_empty(&suspects[..count]));
        suspects.truncate(innocent + 1);
        let last = suspects.len().saturating_sub(1);
        if is_empty(&suspects[last..]) {
            suspects.drain(..last);
        }
        for at in (0..suspects.len().saturating_sub(1).min(MAX_SUSPECTS)).rev() {
            let mut others = suspects.clone();
            others.remove(at);
            if is_empty(&others) {
                suspects = others;
            }
        }
        let mut with: Vec<_> =
            suspects.iter().map(|&at| spec.restrictions[at].to_string()).collect();
        Self::Empty { restriction: with.pop().unwrap_or_default(), with }
    }

    pub(super) fn fault(spec: &SpaceSpec, rule: &Rule, config: &Config) -> Self {
        let cause = rule.node.eval(&super::values_of(spec, config)).err();
        let cause = cause.map(|cause| cause.to_string()).unwrap_or_default();
        Self::unevaluable(spec, &spec.restrictions[rule.restriction], config, cause)
    }

    pub(super) fn unevaluable(
        spec: &SpaceSpec,
        restriction: &Expr,
        config: &Config,
        cause: String,
    ) -> Self {
        let slots = restriction.slots();
        let read = config.values(&spec.parameters).enumerate().filter(|(at, _)| slots.contains(at));
        let values: Vec<_> = read.map(|(_, (name, v))| format!("{name}={}", v.repr())).collect();
        let values =
            if values.is_empty() { String::new() } else { format!(" for {}", values.join(", ")) };
        Self::Unevaluable { restriction: restriction.to_string(), values, cause }
    }
}

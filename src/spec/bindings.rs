//! The slots that a spec's expressions read, and their values at one point.

use smallvec::SmallVec;

use super::EvalError;
use crate::expr::{Expr, Value};

/// The order of slots: parameters, the constants that differ between sizes, `sm_count`, an
/// element's index, and last the readings and metrics.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Layout {
    pub parameters: usize,
    pub size_constants: usize,
}

impl Layout {
    pub fn sm_count(self) -> usize {
        self.parameters + self.size_constants
    }

    pub fn index(self) -> usize {
        self.sm_count() + 1
    }

    pub fn first_measured(self) -> usize {
        self.index() + 1
    }
}

pub struct Bindings {
    pub values: SmallVec<[Value; 24]>,
    /// The slot of `sm_count`, if the spec reads it and its value is not known.
    pub unknown: Option<usize>,
}

impl Bindings {
    pub fn slot(&self, slot: usize) -> Result<&Value, EvalError> {
        let value = self.values.get(slot).filter(|_| self.unknown != Some(slot));
        value.ok_or_else(|| EvalError("`sm_count` is known only where the GPU is".into()))
    }

    /// `what` is the expression's key in the spec, for messages.
    pub fn value(&self, what: &str, expr: &Expr) -> Result<Value, EvalError> {
        if let Some(slot) = self.unknown.filter(|slot| expr.slots().contains(slot)) {
            self.slot(slot)?;
        }
        expr.eval(&self.values).map_err(|cause| fault(what, expr, cause))
    }

    pub fn number(&self, what: &str, expr: &Expr) -> Result<f64, EvalError> {
        let value = self.value(what, expr)?;
        value.as_f64().ok_or_else(|| fault(what, expr, value.is_not("a number")))
    }

    /// A count within a range. A fraction is cut off, as Kernel Tuner does.
    pub fn count(
        &self,
        what: &str,
        expr: &Expr,
        range: std::ops::RangeInclusive<u64>,
    ) -> Result<u64, EvalError> {
        let count =
            self.value(what, expr)?.truncated().map_err(|cause| fault(what, expr, cause))?;
        u64::try_from(count).ok().filter(|count| range.contains(count)).ok_or_else(|| {
            let cause = match u64::try_from(count) {
                Ok(count) if count > *range.end() => format!("{count} is over {}", range.end()),
                _ => format!("it is {count}, and must be at least {}", range.start()),
            };
            fault(what, expr, cause)
        })
    }
}

pub fn fault(what: &str, expr: &Expr, cause: impl std::fmt::Display) -> EvalError {
    EvalError(format!("{what} `{expr}`: {cause}"))
}

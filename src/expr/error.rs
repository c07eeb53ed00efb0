//! What can be wrong with an expression.

use std::ops::Range;

use thiserror::Error;

#[derive(Debug, Clone, PartialEq, Error)]
#[error("{message}")]
pub struct ParseError {
    /// Bytes of the expression's source.
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
}

impl ParseError {
    pub(super) fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None }
    }

    pub(super) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

#[derive(Debug, Clone, PartialEq, Error)]
pub enum EvalError {
    #[error("division by zero")]
    DivisionByZero,
    #[error("the result does not fit in 64 bits with a sign")]
    Overflow,
    /// The expression exceeds the limit on time or memory.
    #[error("{0}")]
    Limit(String),
    #[error("{0}")]
    Invalid(String),
}

/// The known name of which `wrong` is most likely a misspelling.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_NAME: usize = 100;
    if wrong.len() > LONGEST_NAME {
        return None;
    }
    let wrong = wrong.to_lowercase();
    let candidates = known.into_iter().filter(|name| name.len() <= LONGEST_NAME);
    let scored = candidates.filter_map(|name| {
        let lower = name.to_lowercase();
        let distance = strsim::damerau_levenshtein(&wrong, &lower);
        let shorter = wrong.len().min(lower.len());
        let abbreviates = shorter >= 3 && (lower.starts_with(&wrong) || wrong.starts_with(&lower));
        (distance <= wrong.len().max(lower.len()) / 3 || abbreviates).then_some((distance, name))
    });
    scored.min_by_key(|&(distance, _)| distance).map(|(_, name)| name)
}

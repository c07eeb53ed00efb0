//! The errors of reading and evaluating a spec.

use std::path::Path;

use thiserror::Error;

/// A complete message: the cause, the file and position, a snippet and the likely fix.
#[derive(Debug, Clone, Error)]
#[error("{0}")]
pub struct SpecError(String);

impl SpecError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(super) fn of_file(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self(format!("{}: {cause}", path.display()))
    }
}

/// A part of a valid spec has no usable value for one configuration.
#[derive(Debug, Clone, PartialEq, Error)]
#[error("{0}")]
pub struct EvalError(pub(super) String);

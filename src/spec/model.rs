//! A validated spec.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{BackendKind, DataFile, Measuring, Objective, Parameter, SourceFile, StrategySpec};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Spec {
    /// The kernel's or the program's.
    pub name: String,
    /// Absolute. Commands run here.
    pub directory: PathBuf,
    pub backend: BackendKind,
    pub parameters: Vec<Parameter>,
    pub sources: Vec<SourceFile>,
    pub data_files: Vec<DataFile>,
    /// At least one.
    pub objectives: Vec<Objective>,
    pub strategy: StrategySpec,
    pub measuring: Measuring,
}

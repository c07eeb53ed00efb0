//! A command spec, with its templates not yet filled in.

use serde::{Deserialize, Serialize};

use super::EvalError;
use super::bindings::Bindings;
use super::template::Template;
use crate::task::CommandLine;

/// Each parameter is also in the environment, under its name after this prefix.
pub const PARAMETER_PREFIX: &str = "KTUNE_PARAM_";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CommandSpec {
    pub words: Vec<Template>,
    pub build: Option<Vec<Template>>,
    pub environment: Vec<(String, Template)>,
    pub gpus: u32,
    /// `gpus` is written in the spec, and is not 0.
    pub requires_gpu: bool,
}

impl CommandSpec {
    pub(super) fn line(
        &self,
        words: &[Template],
        bindings: &Bindings,
        build_dir: &str,
    ) -> Result<CommandLine, EvalError> {
        let words = words.iter().map(|word| word.fill(bindings, build_dir));
        let environment = self
            .environment
            .iter()
            .map(|(name, value)| Ok((name.clone(), value.fill(bindings, build_dir)?)));
        Ok(CommandLine {
            words: words.collect::<Result<_, _>>()?,
            environment: environment.collect::<Result<_, EvalError>>()?,
        })
    }
}

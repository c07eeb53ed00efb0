//! A command spec, and its command lines at a point.

use serde::{Deserialize, Serialize};

use super::bindings::Bindings;
use super::template::Template;
use super::{CommandLine, EvalError, Point, Spec};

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

impl Spec {
    pub fn command(&self, point: Point, build_dir: &str) -> Result<CommandLine, EvalError> {
        let command =
            self.command_spec().ok_or_else(|| EvalError("the spec has no command".into()))?;
        let bindings = Bindings::new(self, point)?;
        let mut line = command.line(&command.words, &bindings, build_dir)?;
        let parameters = point.config.values(&self.parameters);
        let variables = parameters
            .map(|(name, value)| (format!("{PARAMETER_PREFIX}{name}"), value.to_string()));
        line.environment.extend(variables);
        Ok(line)
    }

    /// A build sees only the parameters that it or `environment` names, so that configurations
    /// which differ in the others can share it.
    pub fn build_command(
        &self,
        point: Point,
        build_dir: &str,
    ) -> Result<Option<CommandLine>, EvalError> {
        let Some(command) = self.command_spec() else { return Ok(None) };
        let bindings = Bindings::new(self, point)?;
        command.build.as_ref().map(|words| command.line(words, &bindings, build_dir)).transpose()
    }

    pub fn has_build_step(&self) -> bool {
        self.command_spec().is_some_and(|command| command.build.is_some())
    }

    /// Whether its command must not make do with the processor.
    pub fn requires_gpu(&self) -> bool {
        self.command_spec().is_some_and(|command| command.requires_gpu)
    }

    pub fn command_gpus(&self) -> u32 {
        self.command_spec().map_or(1, |command| command.gpus)
    }
}

impl CommandSpec {
    fn line(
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

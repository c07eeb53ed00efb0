//! Reads YAML and T1 files into one validated problem.

mod argument;
mod bindings;
mod command;
mod data_file;
mod digest;
mod document;
mod draft;
mod element;
mod error;
mod geometry;
mod inputs;
mod instance;
pub mod jobs;
mod kernel;
mod metrics;
mod model;
mod parameter;
mod read;
mod reference;
mod settings;
mod signature;
mod sources;
mod t1;
mod template;
#[cfg(test)]
mod tests;
mod text;
mod trial;
mod yaml;

pub use digest::Digest;
pub use draft::draft;
pub use error::{EvalError, SpecError};
pub use instance::{
    Argument, ArgumentData, ArgumentType, BackendKind, CommandLine, DataFile, ElementType,
    Expected, Fill, KernelLaunch, LaunchPlan, Memory, Point, Recipe, Role, SourceFile, Tolerance,
};
pub use model::{Size, SpaceSpec, Spec};
pub use parameter::{Config, Parameter};
pub use read::{Loaded, convert, error_at, load, load_space, outline};
pub use settings::{CacheState, Direction, Measuring, Objective, Observer, StrategySpec};

/// The JSON Schema of a spec, for editors.
pub const SCHEMA: &str = include_str!("schema.json");

//! Reads YAML and T1 files into one validated problem.

mod digest;
mod instance;
mod model;
mod parameter;
mod settings;

pub use digest::Digest;
pub use instance::{
    Argument, ArgumentData, ArgumentType, BackendKind, CommandLine, DataFile, ElementType,
    Expected, Fill, KernelLaunch, LaunchPlan, Memory, Point, Recipe, Role, SourceFile, Tolerance,
};
pub use model::Spec;
pub use parameter::{Config, Parameter};
pub use settings::{CacheState, Direction, Measuring, Objective, Observer, StrategySpec};

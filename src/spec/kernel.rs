//! A kernel spec, and its recipe and launch plan at a point.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::argument::{ArgumentSpec, Storage};
use super::bindings::{Bindings, fault};
use super::geometry::Geometry;
use super::source::embedded::EmbeddedFile;
use super::template::Template;
use super::words::split_words;
use super::{
    ArgumentType, EvalError, KernelLaunch, LaunchPlan, Point, Recipe, Role, Spec, StatedTolerance,
};
use crate::expr::{Expr, Value};

pub const GRID_NAMES: [&str; 3] = ["grid_size_x", "grid_size_y", "grid_size_z"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KernelSpec {
    pub candidate: Program,
    pub reference: Option<Program>,
    pub options: Vec<Template>,
    /// Without those that come from a file of options, and those that find embedded files.
    pub stated_options: Vec<Template>,
    pub options_files: Vec<PathBuf>,
    pub embedded: Vec<EmbeddedFile>,
    pub defines: Vec<(String, Define)>,
    pub arguments: Vec<ArgumentSpec>,
    pub generators: Vec<Expr>,
    pub tolerance: StatedTolerance,
    /// The parameter `cuda_sm_percentage`.
    pub sm_percentage: Option<usize>,
}

/// What one binary holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Program {
    pub main: String,
    pub stages: Vec<Stage>,
    pub symbols: Vec<String>,
    pub returns_time: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stage {
    pub name: Template,
    /// A host kernel needs none.
    pub geometry: Option<Geometry>,
    pub passed: Vec<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Define {
    Text(Template),
    Value(Expr),
    /// An axis of the kernel's grid.
    Grid(usize),
}

impl Spec {
    fn program(&self, role: Role) -> Result<(&KernelSpec, &Program), EvalError> {
        let kernel = self.kernel().ok_or_else(|| EvalError("the spec has no kernel".into()))?;
        let program = match role {
            Role::Candidate => Some(&kernel.candidate),
            Role::Reference => kernel.reference.as_ref(),
        };
        Ok((kernel, program.ok_or_else(|| EvalError("the spec has no reference".into()))?))
    }

    /// The files whose options are among the kernel's.
    pub fn options_files(&self) -> &[PathBuf] {
        self.kernel().map_or(&[], |kernel| &kernel.options_files)
    }

    pub fn embedded_files(&self) -> &[EmbeddedFile] {
        self.kernel().map_or(&[], |kernel| &kernel.embedded)
    }

    /// The sources that are compiled, and the options that are the same in every configuration.
    pub fn fixed_build(&self) -> (Vec<&str>, Vec<String>) {
        let Some(kernel) = self.kernel() else { return Default::default() };
        let programs = [&kernel.candidate].into_iter().chain(&kernel.reference);
        let options = kernel.options.iter().filter_map(|option| Some(option.as_text()?.into()));
        (programs.map(|program| program.main.as_str()).collect(), options.collect())
    }

    /// It holds every define, whether or not the source can see it.
    pub fn recipe(&self, point: Point, role: Role) -> Result<Recipe, EvalError> {
        let (kernel, program) = self.program(role)?;
        let bindings = Bindings::new(self, point)?;
        let signature = |stage: &Stage| {
            let passed = stage.passed.iter().filter_map(|&at| kernel.arguments.get(at));
            let typed = passed.map(|argument| ArgumentType {
                element: argument.element,
                pointer: argument.buffer().is_some(),
            });
            typed.collect()
        };
        let is_host = !self.backend.launches_on_device();
        let names = program.stages.iter().map(|stage| stage.name.fill(&bindings, ""));
        let mut options = Vec::new();
        for option in &kernel.options {
            // A parameter can turn a flag off by being empty.
            options.extend(Some(option.fill(&bindings, "")?).filter(|option| !option.is_empty()));
        }
        Ok(Recipe {
            main: program.main.clone(),
            defines: kernel.defines_at(&bindings)?,
            options,
            kernels: names.map(|name| name.map(with_cpp_booleans)).collect::<Result<_, _>>()?,
            symbols: program.symbols.clone(),
            signatures: program.stages.iter().filter(|_| is_host).map(signature).collect(),
            returns_time: program.returns_time,
        })
    }

    pub fn launch_plan(&self, point: Point, role: Role) -> Result<LaunchPlan, EvalError> {
        let bindings = Bindings::new(self, point)?;
        self.plan(role, &bindings, &bindings)
    }

    /// Runs the reference that was built at one point on the arguments of another.
    pub fn reference_plan(
        &self,
        built_with: Point,
        candidate: Point,
    ) -> Result<LaunchPlan, EvalError> {
        let built = Bindings::new(self, Point { config: built_with.config, ..candidate })?;
        self.plan(Role::Reference, &built, &Bindings::new(self, candidate)?)
    }

    fn plan(
        &self,
        role: Role,
        built: &Bindings,
        problem: &Bindings,
    ) -> Result<LaunchPlan, EvalError> {
        let (kernel, program) = self.program(role)?;
        let arguments = kernel.arguments.iter().map(|argument| {
            // Local memory is scratch space, whose size goes with the block's.
            let is_local = argument.buffer().is_some_and(|buffer| buffer.place == Storage::Local);
            argument.at(
                if is_local { built } else { problem },
                &program.symbols,
                &kernel.generators,
            )
        });
        let launch = |stage: &Stage| {
            let (grid, block, shared_bytes) = match &stage.geometry {
                Some(geometry) => {
                    let block = geometry.block(built)?;
                    (geometry.grid(problem, built)?, block, geometry.shared_bytes(built)?)
                }
                None => ([1; 3], [1; 3], 0),
            };
            Ok(KernelLaunch { grid, block, shared_bytes, passed: stage.passed.clone() })
        };
        let percentage = kernel.sm_percentage.filter(|_| role == Role::Candidate);
        let percentage = percentage.and_then(|slot| problem.values.get(slot)?.as_int());
        Ok(LaunchPlan {
            arguments: arguments.collect::<Result<_, _>>()?,
            launches: program.stages.iter().map(launch).collect::<Result<_, EvalError>>()?,
            tolerance: kernel.tolerance,
            sm_percentage: percentage.and_then(|percentage| percentage.try_into().ok()),
            returns_time: program.returns_time,
        })
    }

    /// Gives the element at each index of a buffer whose fill is `Fill::Generated`.
    pub fn generator(
        &self,
        generator: usize,
        point: Point,
    ) -> Result<impl FnMut(u64) -> Result<f64, EvalError> + use<'_>, EvalError> {
        let expr = self.kernel().and_then(|kernel| kernel.generators.get(generator));
        let expr = expr.ok_or_else(|| EvalError("the spec has no such fill".into()))?;
        let mut bindings = Bindings::new(self, point)?;
        Ok(move |index| {
            bindings.values[self.layout.index()] = Value::Int(index as i64);
            let value = expr.eval(&bindings.values);
            let number =
                value.and_then(|value| value.as_f64().ok_or_else(|| value.is_not("a number")));
            number.map_err(|cause| fault("fill", expr, format_args!("at i = {index}: {cause}")))
        })
    }
}

impl KernelSpec {
    fn defines_at(&self, bindings: &Bindings) -> Result<Vec<(String, String)>, EvalError> {
        let geometry = self.candidate.stages.first().and_then(|stage| stage.geometry.as_ref());
        // A grid that depends on `sm_count` must not keep a node with no GPU from compiling a
        // source that ignores it. Any other fault in it is reported with the launch plan.
        let grid = geometry.and_then(|geometry| geometry.grid(bindings, bindings).ok());
        let mut defines = Vec::with_capacity(self.defines.len());
        for (name, define) in &self.defines {
            let text = match define {
                Define::Text(template) => template.fill(bindings, "")?,
                Define::Value(expr) => bindings.value(name, expr)?.to_string(),
                Define::Grid(axis) => match grid.and_then(|grid| grid.get(*axis).copied()) {
                    Some(blocks) => blocks.to_string(),
                    None => continue,
                },
            };
            defines.push((name.clone(), text));
        }
        Ok(defines)
    }
}

fn with_cpp_booleans(name: String) -> String {
    let words = split_words(&name).map(|word| match word {
        "True" => "true",
        "False" => "false",
        _ => word,
    });
    words.collect()
}

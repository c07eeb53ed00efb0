//! A kernel's arguments as the spec states them.

use serde::{Deserialize, Serialize};

use super::bindings::{Bindings, fault};
use super::{Argument, ArgumentData, ElementType, EvalError, Expected, Fill, Memory};
use crate::expr::Expr;
use crate::task::Digest;

/// Far beyond any device, and small enough that a size in bytes cannot overflow.
const MOST_ELEMENTS: u64 = 1 << 40;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ArgumentSpec {
    pub name: String,
    pub element: ElementType,
    pub shape: Shape,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Shape {
    Scalar(Expr),
    Buffer(Box<BufferSpec>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BufferSpec {
    pub size: Expr,
    /// The elements in each unit of `size`: more than one for a vector type.
    pub lanes: u64,
    pub fill: FillSpec,
    pub place: Storage,
    pub check: Check,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Storage {
    Global,
    Symbol(String),
    Local,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Check {
    None,
    /// `output: false` keeps it out of the comparison between configurations.
    Scratch,
    Reference,
    Given(FillSpec),
    /// Compared with what other configurations leave in it. `output: true` sets the flag.
    Baseline {
        is_output: bool,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum FillSpec {
    Constant(Expr),
    Uniform { low: Expr, high: Expr, seed: u64 },
    Normal { mean: Expr, deviation: Expr, seed: u64 },
    File { file: usize, offset: u64, elements: u64 },
    Generated { generator: usize },
}

impl ArgumentSpec {
    pub fn buffer(&self) -> Option<&BufferSpec> {
        match &self.shape {
            Shape::Buffer(buffer) => Some(buffer),
            Shape::Scalar(_) => None,
        }
    }

    /// Evaluates the argument. `symbols` are those of the binary that will run.
    pub fn at(
        &self,
        bindings: &Bindings,
        symbols: &[String],
        generators: &[Expr],
    ) -> Result<Argument, EvalError> {
        let data = self
            .data(bindings, symbols, generators)
            .map_err(|cause| EvalError(format!("argument `{}`: {cause}", self.name)))?;
        Ok(Argument { name: self.name.clone(), element: self.element, data })
    }

    fn data(
        &self,
        bindings: &Bindings,
        symbols: &[String],
        generators: &[Expr],
    ) -> Result<ArgumentData, EvalError> {
        let buffer = match &self.shape {
            Shape::Scalar(value) => {
                return encode(self.element, "value", value, bindings).map(ArgumentData::Scalar);
            }
            Shape::Buffer(buffer) => buffer,
        };
        let elements = bindings.count("size", &buffer.size, 1..=MOST_ELEMENTS)? * buffer.lanes;
        let fill = |fill: &FillSpec| fill.at(self.element, elements, bindings, generators);
        let memory = match &buffer.place {
            Storage::Global => Memory::Global,
            Storage::Local => Memory::Local,
            // A reference in a file of its own need not declare the symbol.
            Storage::Symbol(name) => symbols
                .iter()
                .position(|symbol| symbol == name)
                .map_or(Memory::Global, |symbol| Memory::Constant { symbol }),
        };
        let expected = match &buffer.check {
            Check::None | Check::Scratch => None,
            Check::Baseline { .. } => Some(Expected::Baseline),
            Check::Reference => Some(Expected::Reference),
            Check::Given(given) => Some(Expected::Given(fill(given)?)),
        };
        Ok(ArgumentData::Buffer { elements, fill: fill(&buffer.fill)?, memory, expected })
    }
}

fn encode(
    element: ElementType,
    what: &str,
    expr: &Expr,
    bindings: &Bindings,
) -> Result<Vec<u8>, EvalError> {
    element.encode(&bindings.value(what, expr)?).map_err(|cause| fault(what, expr, cause))
}

impl FillSpec {
    fn at(
        &self,
        element: ElementType,
        wanted: u64,
        bindings: &Bindings,
        generators: &[Expr],
    ) -> Result<Fill, EvalError> {
        match self {
            Self::Constant(value) => encode(element, "fill", value, bindings).map(Fill::Constant),
            Self::Uniform { low, high, seed } => {
                let (low, high) = (bindings.number("fill", low)?, bindings.number("fill", high)?);
                let (least, greatest) = element.limits();
                if !(least <= low && low < high && high <= greatest + 1.0) {
                    let name = element.name();
                    return Err(EvalError(format!("{low} to {high} is not a range of {name}")));
                }
                Ok(Fill::Uniform { low, high, seed: *seed })
            }
            Self::Normal { mean, deviation, seed } => {
                let mean = bindings.number("fill", mean)?;
                let deviation = bindings.number("fill", deviation)?;
                if !(mean.is_finite() && deviation.is_finite() && deviation >= 0.0) {
                    let cause = format!("no normal fill has mean {mean} and deviation {deviation}");
                    return Err(EvalError(cause));
                }
                Ok(Fill::Normal { mean, deviation, seed: *seed })
            }
            Self::File { elements, .. } if *elements < wanted => Err(EvalError(format!(
                "its size is {wanted}, but its file holds {elements} elements"
            ))),
            &Self::File { file, offset, .. } => Ok(Fill::File { file, offset }),
            &Self::Generated { generator } => {
                let slots = generators.get(generator).map(Expr::slots).unwrap_or_default();
                let read: Result<Vec<_>, _> =
                    slots.iter().map(|&slot| bindings.slot(slot)).collect();
                Ok(Fill::Generated { generator, inputs: Digest::of(&read?) })
            }
        }
    }
}

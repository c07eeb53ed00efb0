//! The values that expressions work on.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::EvalError;

/// `==` on this type tells 1 from 1.0; `equals` is Python's comparison.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(Arc<str>),
    List(Arc<[Value]>),
}

/// The first float above every `i64`.
const TWO_TO_THE_63: f64 = 9_223_372_036_854_775_808.0;

impl Value {
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Bool(flag) => (*flag).into(),
            Self::Int(number) => (*number).into(),
            Self::Float(number) => (*number).into(),
            Self::Str(text) => text.as_ref().into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
        }
    }

    /// Null and objects have no equivalent.
    pub fn from_json(json: &serde_json::Value) -> Option<Self> {
        use serde_json::Value as Json;
        match json {
            Json::Bool(flag) => Some(Self::Bool(*flag)),
            Json::Number(number) => {
                number.as_i64().map(Self::Int).or_else(|| number.as_f64().map(Self::Float))
            }
            Json::String(text) => Some(text.as_str().into()),
            Json::Array(items) => {
                items.iter().map(Self::from_json).collect::<Option<_>>().map(Self::List)
            }
            Json::Null | Json::Object(_) => None,
        }
    }

    /// Reads a decimal integer that fits in 64 bits, or a finite float.
    pub fn parse_number(text: &str) -> Option<Self> {
        if text.contains(['.', 'e', 'E']) {
            text.parse().ok().filter(|number: &f64| number.is_finite()).map(Self::Float)
        } else {
            text.parse().ok().map(Self::Int)
        }
    }

    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(*number),
            _ => self.as_int().map(|number| number as f64),
        }
    }

    /// An integer, or a boolean as 0 or 1.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Bool(flag) => Some((*flag).into()),
            Self::Int(number) => Some(*number),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) => Some(text),
            _ => None,
        }
    }

    /// A number rounded towards zero, as by Python's `int`.
    pub fn truncated(&self) -> Result<i64, EvalError> {
        match self {
            Self::Float(number) if (-TWO_TO_THE_63..TWO_TO_THE_63).contains(number) => {
                Ok(*number as i64)
            }
            Self::Float(_) => Err(EvalError::Overflow),
            _ => self.as_int().ok_or_else(|| self.is_not("a number")),
        }
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Bool(flag) => *flag,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Str(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
        }
    }

    /// Python's `==`, by which 1, 1.0 and True are equal.
    pub fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::List(left), Self::List(right)) => {
                left.len() == right.len() && left.iter().zip(right.iter()).all(|(a, b)| a.equals(b))
            }
            (Self::Str(left), Self::Str(right)) => left == right,
            _ => self.order_numbers(other) == Some(Some(Ordering::Equal)),
        }
    }

    /// Python's ordering; `None` where NaN is involved.
    pub(super) fn order(&self, other: &Self) -> Result<Option<Ordering>, EvalError> {
        match (self, other) {
            (Self::Str(left), Self::Str(right)) => Ok(Some(left.cmp(right))),
            (Self::List(left), Self::List(right)) => {
                match left.iter().zip(right.iter()).find(|(a, b)| !a.equals(b)) {
                    Some((a, b)) => a.order(b),
                    None => Ok(Some(left.len().cmp(&right.len()))),
                }
            }
            _ => self.order_numbers(other).ok_or_else(|| {
                EvalError::Invalid(format!("cannot compare {} with {}", self.kind(), other.kind()))
            }),
        }
    }

    fn order_numbers(&self, other: &Self) -> Option<Option<Ordering>> {
        // Comparing as floats is exact unless they are equal. Then the float is a whole number.
        let mixed = |int: i64, float: f64| match (int as f64).partial_cmp(&float) {
            Some(Ordering::Equal) => Some(i128::from(int).cmp(&(float as i128))),
            order => order,
        };
        Some(match (self, other) {
            (Self::Float(left), Self::Float(right)) => left.partial_cmp(right),
            (Self::Float(left), _) => mixed(other.as_int()?, *left).map(Ordering::reverse),
            (_, Self::Float(right)) => mixed(self.as_int()?, *right),
            _ => Some(self.as_int()?.cmp(&other.as_int()?)),
        })
    }

    /// What iterating over it yields.
    pub(super) fn items(&self) -> Result<Arc<[Value]>, EvalError> {
        match self {
            Self::List(items) => Ok(items.clone()),
            Self::Str(text) => Ok(text.chars().map(|c| c.to_string().as_str().into()).collect()),
            _ => Err(self.is_not("a list")),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Str(_) => "a string",
            Self::List(_) => "a list",
        }
    }

    pub fn is_not(&self, wanted: &str) -> EvalError {
        EvalError::Invalid(format!("expected {wanted}, but this is {}", self.kind()))
    }

    /// As it is written in an expression: like `Display`, but with strings quoted.
    pub fn repr(&self) -> String {
        let Self::Str(text) = self else { return self.to_string() };
        let quote = if text.contains('\'') && !text.contains('"') { "\"" } else { "'" };
        let escaped = text.replace('\\', "\\\\").replace(quote, &format!("\\{quote}"));
        let escaped = escaped.replace('\n', "\\n").replace('\r', "\\r").replace('\t', "\\t");
        format!("{quote}{escaped}{quote}")
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Str(text.into())
    }
}

/// As Python's `str` prints it.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(flag) => f.pad(if *flag { "True" } else { "False" }),
            Self::Int(number) => number.fmt(f),
            Self::Float(number) => f.pad(&print_float(*number)),
            Self::Str(text) => f.pad(text),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(Self::repr).collect();
                f.pad(&format!("[{}]", items.join(", ")))
            }
        }
    }
}

fn print_float(number: f64) -> String {
    // Rust's debug form changes to an exponent at the same sizes as Python does.
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e') {
        Some((digits, exponent)) => match exponent.strip_prefix('-') {
            Some(exponent) => format!("{digits}e-{exponent:0>2}"),
            None => format!("{digits}e+{exponent:0>2}"),
        },
        None => text,
    }
}

//! Operators, with Python's rules. Integers have 64 bits, and overflow is an error.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::budget::Budget;
use super::{EvalError, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum UnaryOp {
    Neg,
    Pos,
    Invert,
    Not,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Mod,
    Pow,
    BitAnd,
    BitOr,
    BitXor,
    Shl,
    Shr,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CompareOp {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    In,
    NotIn,
}

impl UnaryOp {
    pub fn apply(self, value: &Value) -> Result<Value, EvalError> {
        match (self, value, value.as_int()) {
            (Self::Not, ..) => Ok(Value::Bool(!value.is_true())),
            (Self::Neg, _, Some(int)) => {
                int.checked_neg().map(Value::Int).ok_or(EvalError::Overflow)
            }
            (Self::Pos, _, Some(int)) => Ok(Value::Int(int)),
            (Self::Invert, _, Some(int)) => Ok(Value::Int(!int)),
            (Self::Neg, Value::Float(number), _) => Ok(Value::Float(-number)),
            (Self::Pos, Value::Float(number), _) => Ok(Value::Float(*number)),
            (Self::Invert, ..) => Err(value.is_not("an integer")),
            _ => Err(value.is_not("a number")),
        }
    }
}

impl CompareOp {
    pub fn holds(self, left: &Value, right: &Value) -> Result<bool, EvalError> {
        let ordered = |test: fn(Ordering) -> bool| Ok(left.order(right)?.is_some_and(test));
        match self {
            Self::Eq => Ok(left.equals(right)),
            Self::Ne => Ok(!left.equals(right)),
            Self::Lt => ordered(Ordering::is_lt),
            Self::Le => ordered(Ordering::is_le),
            Self::Gt => ordered(Ordering::is_gt),
            Self::Ge => ordered(Ordering::is_ge),
            Self::In => match (left, right) {
                (_, Value::List(items)) => Ok(items.iter().any(|item| item.equals(left))),
                (Value::Str(part), Value::Str(text)) => Ok(text.contains(&**part)),
                _ => Err(right.is_not("a list after `in`")),
            },
            Self::NotIn => Self::In.holds(left, right).map(|found| !found),
        }
    }
}

impl BinaryOp {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::FloorDiv => "//",
            Self::Mod => "%",
            Self::Pow => "**",
            Self::BitAnd => "&",
            Self::BitOr => "|",
            Self::BitXor => "^",
            Self::Shl => "<<",
            Self::Shr => ">>",
        }
    }

    pub fn apply(self, left: &Value, right: &Value) -> Result<Value, EvalError> {
        self.apply_within(left, right, &mut Budget::default())
    }

    pub(super) fn apply_within(
        self,
        left: &Value,
        right: &Value,
        budget: &mut Budget,
    ) -> Result<Value, EvalError> {
        match (self, left, right) {
            (Self::BitAnd, Value::Bool(a), Value::Bool(b)) => return Ok(Value::Bool(a & b)),
            (Self::BitOr, Value::Bool(a), Value::Bool(b)) => return Ok(Value::Bool(a | b)),
            (Self::BitXor, Value::Bool(a), Value::Bool(b)) => return Ok(Value::Bool(a ^ b)),
            _ => {}
        }
        if let (Some(a), Some(b)) = (left.as_int(), right.as_int()) {
            return self.on_ints(a, b);
        }
        let result = match (left.as_f64(), right.as_f64()) {
            (Some(a), Some(b)) => self.on_floats(a, b)?.map(Value::Float),
            _ => self.on_sequences(left, right, budget)?,
        };
        result.ok_or_else(|| {
            let (symbol, left, right) = (self.symbol(), left.kind(), right.kind());
            EvalError::Invalid(format!("`{symbol}` does not work on {left} and {right}"))
        })
    }

    fn on_ints(self, a: i64, b: i64) -> Result<Value, EvalError> {
        // True where truncating division and flooring division differ.
        let rounded_up = || a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
        let result = match self {
            Self::Add => a.checked_add(b),
            Self::Sub => a.checked_sub(b),
            Self::Mul => a.checked_mul(b),
            Self::Div | Self::FloorDiv | Self::Mod if b == 0 => {
                return Err(EvalError::DivisionByZero);
            }
            Self::Div => return Ok(Value::Float(a as f64 / b as f64)),
            Self::FloorDiv => a.checked_div(b).map(|quotient| quotient - i64::from(rounded_up())),
            Self::Mod => Some(a.wrapping_rem(b) + if rounded_up() { b } else { 0 }),
            Self::Pow if b < 0 => return power(a as f64, b as f64).map(Value::Float),
            // Past 64 only the exponent's parity matters: all bases but 0, 1 and -1 overflow.
            Self::Pow => a.checked_pow(b.min(64 + b % 2) as u32),
            Self::BitAnd => Some(a & b),
            Self::BitOr => Some(a | b),
            Self::BitXor => Some(a ^ b),
            Self::Shl | Self::Shr if b < 0 => {
                return Err(EvalError::Invalid("a shift count is negative".into()));
            }
            Self::Shl => i64::try_from(i128::from(a) << b.min(64)).ok(),
            Self::Shr => Some(a >> b.min(63)),
        };
        result.map(Value::Int).ok_or(EvalError::Overflow)
    }

    fn on_floats(self, a: f64, b: f64) -> Result<Option<f64>, EvalError> {
        Ok(Some(match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div | Self::FloorDiv | Self::Mod if b == 0.0 => {
                return Err(EvalError::DivisionByZero);
            }
            Self::Div => a / b,
            Self::FloorDiv => floor_divide(a, b).0,
            Self::Mod => floor_divide(a, b).1,
            Self::Pow => power(a, b)?,
            _ => return Ok(None),
        }))
    }

    fn on_sequences(
        self,
        left: &Value,
        right: &Value,
        budget: &mut Budget,
    ) -> Result<Option<Value>, EvalError> {
        match (self, left, right) {
            (Self::Add, Value::Str(a), Value::Str(b)) => {
                budget.allocate(a.len() + b.len())?;
                Ok(Some(Value::Str(format!("{a}{b}").into())))
            }
            (Self::Add, Value::List(a), Value::List(b)) => {
                budget.list([&**a, &**b].concat()).map(Some)
            }
            (Self::Mul, ..) => match (left.as_int(), right.as_int()) {
                (Some(times), _) => repeat(right, times, budget),
                (_, Some(times)) => repeat(left, times, budget),
                _ => Ok(None),
            },
            _ => Ok(None),
        }
    }
}

fn repeat(sequence: &Value, times: i64, budget: &mut Budget) -> Result<Option<Value>, EvalError> {
    let times = usize::try_from(times).unwrap_or(0);
    let size = budget.traverse(sequence)?;
    budget.allocate(size.saturating_mul(times))?;
    Ok(match sequence {
        Value::Str(text) => Some(Value::Str(text.repeat(times).into())),
        Value::List(items) => {
            Some(Value::List(items.iter().cycle().take(items.len() * times).cloned().collect()))
        }
        _ => None,
    })
}

/// The floored quotient, and the remainder, which has the divisor's sign.
fn floor_divide(a: f64, b: f64) -> (f64, f64) {
    let remainder = a % b;
    let quotient = (a - remainder) / b;
    let (quotient, remainder) = if remainder == 0.0 {
        (quotient, 0.0_f64.copysign(b))
    } else if (remainder < 0.0) != (b < 0.0) {
        (quotient - 1.0, remainder + b)
    } else {
        (quotient, remainder)
    };
    let floor = quotient.floor();
    let whole = if quotient - floor > 0.5 { floor + 1.0 } else { floor };
    (if quotient == 0.0 { 0.0_f64.copysign(a / b) } else { whole }, remainder)
}

fn power(base: f64, exponent: f64) -> Result<f64, EvalError> {
    let result = base.powf(exponent);
    if result.is_finite() || !base.is_finite() || !exponent.is_finite() {
        Ok(result)
    } else if base == 0.0 {
        Err(EvalError::DivisionByZero)
    } else if result.is_nan() {
        Err(EvalError::Invalid("a negative number has no fractional power".into()))
    } else {
        Err(EvalError::Overflow)
    }
}

//! Tests all values of the innermost parameter at once, because listing spends most time there.
//!
//! It handles only integers. For any other value, or an error, the caller uses the `Machine`.

use super::machine::Machine;
use super::program::{Level, Register, Step};
use crate::expr::{BinaryOp, CompareOp, UnaryOp};

/// How much slower an operation is outside the sieve.
pub const SLOWNESS: u64 = 5;

pub struct Sieve {
    /// A row for each of the parameter, the inputs from outer levels, and the steps' results.
    rows: Vec<Vec<i64>>,
    inputs: Vec<(Register, usize)>,
    steps: Vec<(Operation, [usize; 3], usize)>,
    checks: Vec<usize>,
    /// For each row, the least and the greatest value that it can hold.
    bounds: Vec<[i64; 2]>,
}

#[derive(Clone, Copy)]
enum Operation {
    Not,
    Binary(BinaryOp),
    Compare(CompareOp),
    Select,
}

/// The most numbers in all rows together.
const MAX_CELLS: usize = 4 << 20;

impl Sieve {
    pub fn new(level: &Level) -> Option<Self> {
        if level.values.len() * level.code.steps.len() > MAX_CELLS {
            return None;
        }
        let values: Vec<_> =
            level.values.iter().map(|value| value.as_int()).collect::<Option<_>>()?;
        let bounds = vec![[*values.iter().min()?, *values.iter().max()?]];
        let mut sieve =
            Self { rows: vec![values], inputs: vec![], steps: vec![], checks: vec![], bounds };
        let mut registers = vec![level.parameter];
        for (target, step) in &level.code.steps {
            let (operation, operands) = match *step {
                Step::Unary(UnaryOp::Not, a) => (Operation::Not, [a, a, a]),
                Step::Binary(op, a, b) => (Operation::Binary(op), [a, b, b]),
                Step::Compare(op, a, b) => (Operation::Compare(op), [a, b, b]),
                Step::Select(a, b, c) => (Operation::Select, [a, b, c]),
                Step::Unary(..) | Step::Tree(_) => return None,
            };
            let operands = operands.map(|register| {
                registers.iter().position(|&known| known == register).unwrap_or_else(|| {
                    sieve.inputs.push((register, registers.len()));
                    registers.push(register);
                    registers.len() - 1
                })
            });
            sieve.steps.push((operation, operands, registers.len()));
            registers.push(*target);
        }
        for (_, register, _) in &level.code.checks {
            sieve.checks.push(registers.iter().position(|known| known == register)?);
        }
        sieve.rows.resize(registers.len(), vec![0; level.values.len()]);
        sieve.bounds.resize(registers.len(), [0; 2]);
        Some(sieve)
    }

    /// Whether the least and greatest values alone show that every choice breaks a rule.
    pub fn rules_out_all(&mut self, machine: &Machine) -> bool {
        for &(register, row) in &self.inputs {
            let Some(value) = machine.integer(register) else { return false };
            self.bounds[row] = [value; 2];
        }
        for &(operation, [a, b, c], target) in &self.steps {
            let operands = [self.bounds[a], self.bounds[b], self.bounds[c]];
            let Some(bounds) = bound(operation, operands) else { return false };
            self.bounds[target] = bounds;
        }
        self.checks.iter().any(|&row| self.bounds[row] == [0; 2])
    }

    /// The choices that break no rule, for the machine's current values of the outer levels.
    pub fn passing(&mut self, machine: &Machine) -> Option<impl Iterator<Item = u32> + use<'_>> {
        for &(register, row) in &self.inputs {
            self.rows[row].fill(machine.integer(register)?);
        }
        for &(operation, operands, target) in &self.steps {
            let (earlier, rest) = self.rows.split_at_mut(target);
            apply(operation, operands.map(|row| earlier[row].as_slice()), &mut rest[0])?;
        }
        let (rows, checks) = (&self.rows, &self.checks);
        let passes = move |at: &usize| checks.iter().all(|&row| rows[row][*at] != 0);
        Some((0..rows[0].len()).filter(passes).map(|at| at as u32))
    }
}

/// Bounds on an operation's result, from bounds on its operands.
fn bound(operation: Operation, [a, b, c]: [[i64; 2]; 3]) -> Option<[i64; 2]> {
    use {BinaryOp as B, CompareOp as C, Operation::*};
    let corners = |f: fn(i64, i64) -> Option<i64>| {
        let [p, q, r, s] = [f(a[0], b[0])?, f(a[0], b[1])?, f(a[1], b[0])?, f(a[1], b[1])?];
        Some([p.min(q).min(r).min(s), p.max(q).max(r).max(s)])
    };
    let truth = |always: bool, ever: bool| Some([always.into(), ever.into()]);
    let (is_same, may_meet) = (a[0] == a[1] && a == b, a[0] <= b[1] && b[0] <= a[1]);
    match operation {
        Not => truth(a == [0; 2], a[0] <= 0 && 0 <= a[1]),
        Binary(B::Add) => corners(i64::checked_add),
        Binary(B::Sub) => corners(i64::checked_sub),
        Binary(B::Mul) => corners(i64::checked_mul),
        Binary(B::Mod) if b[0] > 0 => Some([0, b[1] - 1]),
        Binary(B::FloorDiv) if b[0] > 0 => corners(i64::checked_div_euclid),
        Compare(C::Eq) => truth(is_same, may_meet),
        Compare(C::Ne) => truth(!may_meet, !is_same),
        Compare(C::Lt) => truth(a[1] < b[0], a[0] < b[1]),
        Compare(C::Le) => truth(a[1] <= b[0], a[0] <= b[1]),
        Compare(C::Gt) => truth(a[0] > b[1], a[1] > b[0]),
        Compare(C::Ge) => truth(a[0] >= b[1], a[1] >= b[0]),
        Binary(_) | Compare(_) => None,
        Select if a == [0; 2] => Some(c),
        Select if a[0] > 0 || a[1] < 0 => Some(b),
        Select => Some([b[0].min(c[0]), b[1].max(c[1])]),
    }
}

fn apply(operation: Operation, [a, b, c]: [&[i64]; 3], out: &mut [i64]) -> Option<()> {
    use {BinaryOp as B, CompareOp as C, Operation::*};
    match operation {
        Not => each(a, b, out, |a, _| Some((a == 0).into())),
        Binary(B::Add) => each(a, b, out, i64::checked_add),
        Binary(B::Sub) => each(a, b, out, i64::checked_sub),
        Binary(B::Mul) => each(a, b, out, i64::checked_mul),
        Binary(B::Mod) => each(a, b, out, |a, b| (b > 0).then(|| a.rem_euclid(b))),
        Binary(B::FloorDiv) => each(a, b, out, |a, b| (b > 0).then(|| a.div_euclid(b))),
        Compare(C::Eq) => each(a, b, out, |a, b| Some((a == b).into())),
        Compare(C::Ne) => each(a, b, out, |a, b| Some((a != b).into())),
        Compare(C::Lt) => each(a, b, out, |a, b| Some((a < b).into())),
        Compare(C::Le) => each(a, b, out, |a, b| Some((a <= b).into())),
        Compare(C::Gt) => each(a, b, out, |a, b| Some((a > b).into())),
        Compare(C::Ge) => each(a, b, out, |a, b| Some((a >= b).into())),
        Binary(_) | Compare(_) => None,
        Select => {
            for (at, out) in out.iter_mut().enumerate() {
                *out = if a[at] != 0 { b[at] } else { c[at] };
            }
            Some(())
        }
    }
}

#[inline]
fn each(a: &[i64], b: &[i64], out: &mut [i64], f: impl Fn(i64, i64) -> Option<i64>) -> Option<()> {
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *out = f(a, b)?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_hold_every_result() {
        use {BinaryOp as B, CompareOp as C, Operation::*};
        let arithmetic = [B::Add, B::Sub, B::Mul, B::Mod, B::FloorDiv].map(Binary);
        let comparisons = [C::Eq, C::Ne, C::Lt, C::Le, C::Gt, C::Ge].map(Compare);
        let ranges = || (-3..=3).flat_map(|low| (low..=3).map(move |high| [low, high]));
        let mut checked = 0;
        for operation in [Not, Select].into_iter().chain(arithmetic).chain(comparisons) {
            for (a, b) in ranges().flat_map(|a| ranges().map(move |b| (a, b))) {
                let Some([low, high]) = bound(operation, [a, b, [7; 2]]) else { continue };
                for (x, y) in (a[0]..=a[1]).flat_map(|x| (b[0]..=b[1]).map(move |y| (x, y))) {
                    let mut result = [0];
                    apply(operation, [&[x], &[y], &[7]], &mut result).unwrap();
                    assert!((low..=high).contains(&result[0]), "{x} in {a:?}, {y} in {b:?}");
                    checked += 1;
                }
            }
        }
        assert!(checked > 50_000);
    }
}

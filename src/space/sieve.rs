//! Tests all values of the innermost parameter at once, which is where listing spends its time.
//!
//! It knows integers only. Anything else, an error included, sends the caller back to the machine.

use super::machine::Machine;
use super::program::{Level, Register, Step};
use crate::expr::{BinaryOp, CompareOp, UnaryOp};

pub struct Sieve {
    /// A row for each of the parameter, the inputs from outer levels, and the steps' results.
    rows: Vec<Vec<i64>>,
    inputs: Vec<(Register, usize)>,
    steps: Vec<(Operation, [usize; 3], usize)>,
    checks: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Operation {
    Not,
    Binary(BinaryOp),
    Compare(CompareOp),
    Select,
}

/// Numbers in all rows together.
const MAX_CELLS: usize = 4 << 20;

impl Sieve {
    pub fn new(level: &Level) -> Option<Self> {
        if level.values.len() * level.code.steps.len() > MAX_CELLS {
            return None;
        }
        let values = level.values.iter().map(|value| value.as_int()).collect::<Option<_>>()?;
        let mut sieve = Self { rows: vec![values], inputs: vec![], steps: vec![], checks: vec![] };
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
        Some(sieve)
    }

    /// The choices that break no rule, given the outer levels as the machine has them.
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

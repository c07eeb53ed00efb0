//! Runs a program, one value at a time.

use super::program::{Code, Program, Register, Step};
use crate::expr::Value;
use crate::task::Config;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Pass,
    Fail(usize),
    /// The rule cannot be evaluated. That matters only if no other rule fails.
    Fault(usize),
}

pub struct Machine<'a> {
    program: &'a Program,
    registers: Vec<Value>,
    /// Steps run even where Python would short-circuit, so an error is kept until it is used.
    faulty: Vec<bool>,
    /// The verdict of the rules that depend on no choice.
    pub at_start: Verdict,
}

impl<'a> Machine<'a> {
    pub fn new(program: &'a Program) -> Self {
        let mut machine = Self {
            program,
            registers: program.initial.clone(),
            faulty: vec![false; program.initial.len()],
            at_start: Verdict::Pass,
        };
        machine.at_start = machine.run(&program.prelude);
        machine
    }

    /// A register's value, if it is an integer or a boolean.
    pub fn integer(&self, register: Register) -> Option<i64> {
        self.registers[register].as_int().filter(|_| !self.faulty[register])
    }

    /// Gives a level its value, and checks the rules that this completes. Earlier levels must have
    /// been bound without failing.
    pub fn bind(&mut self, level: usize, choice: u32) -> Verdict {
        let level = &self.program.levels[level];
        self.registers[level.parameter] = level.values[choice as usize].clone();
        self.run(&level.code)
    }

    /// Checks a whole configuration.
    pub fn judge(&mut self, config: &Config) -> Verdict {
        let mut verdict = self.at_start;
        for (at, level) in self.program.levels.iter().enumerate() {
            match self.bind(at, config.0[level.parameter]) {
                Verdict::Pass => {}
                failed @ Verdict::Fail(_) => return failed,
                fault => verdict = fault,
            }
        }
        verdict
    }

    fn run(&mut self, code: &Code) -> Verdict {
        let mut verdict = Verdict::Pass;
        let mut done = 0;
        for &(rule, register, steps) in &code.checks {
            self.execute(&code.steps[done..steps]);
            done = steps;
            if self.faulty[register] {
                verdict = Verdict::Fault(rule);
            } else if !self.registers[register].is_true() {
                return Verdict::Fail(rule);
            }
        }
        self.execute(&code.steps[done..]);
        verdict
    }

    fn execute(&mut self, steps: &[(Register, Step)]) {
        for (target, step) in steps {
            let value = self.evaluate(step);
            self.faulty[*target] = value.is_none();
            self.registers[*target] = value.unwrap_or(Value::Int(0));
        }
    }

    fn evaluate(&self, step: &Step) -> Option<Value> {
        let read = |register: Register| (!self.faulty[register]).then(|| &self.registers[register]);
        match *step {
            Step::Unary(op, a) => op.apply(read(a)?).ok(),
            Step::Binary(op, a, b) => op.apply(read(a)?, read(b)?).ok(),
            Step::Compare(op, a, b) => op.holds(read(a)?, read(b)?).ok().map(Value::Bool),
            Step::Select(a, b, c) => read(if read(a)?.is_true() { b } else { c }).cloned(),
            Step::Tree(ref node) => node.eval(&self.registers[..self.program.parameters]).ok(),
        }
    }
}

//! A group's restrictions, compiled to steps on registers.
//!
//! Parameters are bound one level at a time. Each step runs at the level of the last parameter
//! that it depends on, so the innermost loop repeats only what changes there.

use super::grouping::{self, Rule};
use crate::expr::{BinaryOp, CompareOp, Node, UnaryOp, Value};
use crate::spec::{Config, SpaceSpec};

type Register = usize;

pub struct Program {
    pub levels: Vec<Level>,
    /// What depends on no parameter with a choice.
    prelude: Code,
    /// The parameters come first, so that the registers can serve as an expression's slots.
    initial: Vec<Value>,
    parameters: usize,
}

pub struct Level {
    pub parameter: usize,
    values: Vec<Value>,
    code: Code,
    /// The earlier levels whose values still matter here or below.
    pub remembered: Vec<usize>,
    /// The rough cost of trying one value, in arithmetic operations.
    pub work: u64,
}

#[derive(Default)]
struct Code {
    steps: Vec<(Register, Step)>,
    /// Each rule that ends here: its number, its register, and how many steps precede it.
    checks: Vec<(usize, Register, usize)>,
}

enum Step {
    Unary(UnaryOp, Register),
    Binary(BinaryOp, Register, Register),
    Compare(CompareOp, Register, Register),
    /// The second if the first is true, else the third: `and`, `or` and `if` are all this.
    Select(Register, Register, Register),
    /// Calls, lists and comprehensions, which the tree's own evaluator runs.
    Tree(Node),
}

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

/// A register, and how many levels must be bound before it can be computed.
type Operand = (Register, usize);

impl Program {
    pub fn new(spec: &SpaceSpec, members: &[usize], rules: &[Rule]) -> Self {
        let order = grouping::order(spec, members, rules);
        let levels = order.iter().map(|&parameter| Level {
            parameter,
            values: spec.parameters[parameter].values.clone(),
            code: Code::default(),
            remembered: Vec::new(),
            work: 1,
        });
        let initial = spec.parameters.iter().filter_map(|p| p.values.first().cloned()).collect();
        let mut program = Self {
            levels: levels.collect(),
            prelude: Code::default(),
            initial,
            parameters: spec.parameters.len(),
        };
        let mut needed_until = vec![0; order.len()];
        for (number, rule) in rules.iter().enumerate() {
            let (register, depth) = program.compile(rule.node);
            let code = program.code(depth);
            code.checks.push((number, register, code.steps.len()));
            for &parameter in &rule.reads {
                let until = &mut needed_until[program.depth_of(parameter) - 1];
                *until = depth.max(*until);
            }
        }
        for (at, level) in program.levels.iter_mut().enumerate() {
            level.remembered = (0..at).filter(|&earlier| needed_until[earlier] > at).collect();
            level.work += level.code.steps.iter().map(|(_, step)| step.work()).sum::<u64>();
        }
        program
    }

    pub fn machine(&self) -> Machine<'_> {
        let mut machine = Machine {
            program: self,
            registers: self.initial.clone(),
            faulty: vec![false; self.initial.len()],
            at_start: Verdict::Pass,
        };
        machine.at_start = machine.run(&self.prelude);
        machine
    }

    /// A configuration with every parameter at its first value.
    pub fn blank(&self) -> Config {
        (0..self.parameters).map(|_| 0).collect()
    }

    fn compile(&mut self, node: &Node) -> Operand {
        match node {
            Node::Slot(slot) if *slot < self.parameters => (*slot, self.depth_of(*slot)),
            Node::Const(value) => {
                self.initial.push(value.clone());
                (self.initial.len() - 1, 0)
            }
            Node::Unary(op, operand) => {
                let a = self.compile(operand);
                self.emit(Step::Unary(*op, a.0), a.1)
            }
            Node::Binary(op, left, right) => {
                let (a, b) = (self.compile(left), self.compile(right));
                self.emit(Step::Binary(*op, a.0, b.0), a.1.max(b.1))
            }
            Node::Compare(first, rest) => {
                let mut left = self.compile(first);
                let mut chain = None;
                for (op, right) in rest {
                    let right = self.compile(right);
                    let link = self.emit(Step::Compare(*op, left.0, right.0), left.1.max(right.1));
                    chain = Some(chain.map_or(link, |chain| self.select(chain, link, chain)));
                    left = right;
                }
                chain.unwrap_or(left)
            }
            Node::And(operands) | Node::Or(operands) if !operands.is_empty() => {
                let mut result = self.compile(&operands[0]);
                for operand in &operands[1..] {
                    let next = self.compile(operand);
                    result = match node {
                        Node::And(_) => self.select(result, next, result),
                        _ => self.select(result, result, next),
                    };
                }
                result
            }
            Node::If { condition, then, otherwise } => {
                let [a, b, c] = [condition, then, otherwise].map(|node| self.compile(node));
                self.select(a, b, c)
            }
            _ => {
                let depth = node.slots().into_iter().map(|slot| self.depth_of(slot)).max();
                self.emit(Step::Tree(node.clone()), depth.unwrap_or(0))
            }
        }
    }

    fn select(&mut self, a: Operand, b: Operand, c: Operand) -> Operand {
        self.emit(Step::Select(a.0, b.0, c.0), a.1.max(b.1).max(c.1))
    }

    fn emit(&mut self, step: Step, depth: usize) -> Operand {
        let register = self.initial.len();
        self.initial.push(Value::Int(0));
        self.code(depth).steps.push((register, step));
        (register, depth)
    }

    fn code(&mut self, depth: usize) -> &mut Code {
        depth.checked_sub(1).map_or(&mut self.prelude, |level| &mut self.levels[level].code)
    }

    fn depth_of(&self, parameter: usize) -> usize {
        self.levels.iter().position(|level| level.parameter == parameter).map_or(0, |at| at + 1)
    }
}

impl Level {
    pub fn choices(&self) -> u32 {
        self.values.len() as u32
    }
}

impl Step {
    fn work(&self) -> u64 {
        fn size(node: &Node) -> u64 {
            let own = if matches!(node, Node::Comprehension { .. }) { 200 } else { 5 };
            own + node.children().into_iter().map(size).sum::<u64>()
        }
        if let Self::Tree(node) = self { size(node) } else { 1 }
    }
}

impl Machine<'_> {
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
            if self.execute_on_integers(*target, step).is_none() {
                let value = self.evaluate(step);
                self.faulty[*target] = value.is_none();
                // A faulty register must not look like an integer to the fast path.
                self.registers[*target] = value.unwrap_or(Value::Float(f64::NAN));
            }
        }
    }

    /// The common cases, which are several times faster here than through `Value`'s operators.
    #[inline]
    fn execute_on_integers(&mut self, target: Register, step: &Step) -> Option<()> {
        let (Step::Binary(_, a, b) | Step::Compare(_, a, b)) = *step else { return None };
        let (&Value::Int(a), &Value::Int(b)) = (&self.registers[a], &self.registers[b]) else {
            return None;
        };
        self.registers[target] = match step {
            Step::Binary(BinaryOp::Add, ..) => Value::Int(a.checked_add(b)?),
            Step::Binary(BinaryOp::Sub, ..) => Value::Int(a.checked_sub(b)?),
            Step::Binary(BinaryOp::Mul, ..) => Value::Int(a.checked_mul(b)?),
            Step::Binary(BinaryOp::Mod, ..) if b > 0 => Value::Int(a.rem_euclid(b)),
            Step::Compare(CompareOp::Eq, ..) => Value::Bool(a == b),
            Step::Compare(CompareOp::Ne, ..) => Value::Bool(a != b),
            Step::Compare(CompareOp::Lt, ..) => Value::Bool(a < b),
            Step::Compare(CompareOp::Le, ..) => Value::Bool(a <= b),
            Step::Compare(CompareOp::Gt, ..) => Value::Bool(a > b),
            Step::Compare(CompareOp::Ge, ..) => Value::Bool(a >= b),
            _ => return None,
        };
        self.faulty[target] = false;
        Some(())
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

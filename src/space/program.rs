//! A group's restrictions, compiled to steps on registers.
//!
//! Parameters are bound one level at a time. Each step runs at the level of the last parameter
//! that it depends on, so the innermost loop repeats only what changes there.

use super::grouping::{self, Rule};
use crate::expr::{BinaryOp, CompareOp, Node, UnaryOp, Value};
use crate::spec::SpaceSpec;
use crate::task::Config;

pub type Register = usize;

pub struct Program {
    pub levels: Vec<Level>,
    /// The code that depends only on constants and on parameters with a single value.
    pub prelude: Code,
    /// The parameters come first, so that the registers can serve as an expression's slots.
    pub initial: Vec<Value>,
    pub parameters: usize,
}

pub struct Level {
    pub parameter: usize,
    pub values: Vec<Value>,
    pub code: Code,
    /// The earlier levels whose values still matter here or below.
    pub remembered: Vec<usize>,
    /// The rough cost of trying one value, in arithmetic operations.
    pub work: u64,
}

#[derive(Default)]
pub struct Code {
    pub steps: Vec<(Register, Step)>,
    /// Each rule that ends here: its number, its register, and how many steps precede it.
    pub checks: Vec<(usize, Register, usize)>,
}

pub enum Step {
    Unary(UnaryOp, Register),
    Binary(BinaryOp, Register, Register),
    Compare(CompareOp, Register, Register),
    /// The second if the first is true, else the third: `and`, `or` and `if` are all this.
    Select(Register, Register, Register),
    /// Calls, lists and comprehensions, which the tree's own evaluator runs.
    Tree(Node),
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

//! The tree of an expression, with its names resolved.

use serde::{Deserialize, Serialize};

use super::{BinaryOp, CompareOp, Function, UnaryOp, Value};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Node {
    Const(Value),
    Slot(usize),
    /// The variable of an enclosing comprehension's clause, counted from the outermost.
    Local(usize),
    Unary(UnaryOp, Box<Node>),
    Binary(BinaryOp, Box<Node>, Box<Node>),
    /// `a < b <= c` is `Compare(a, [(Lt, b), (Le, c)])`.
    Compare(Box<Node>, Vec<(CompareOp, Node)>),
    /// As in Python, the value is that of the last operand evaluated.
    And(Vec<Node>),
    Or(Vec<Node>),
    If {
        condition: Box<Node>,
        then: Box<Node>,
        otherwise: Box<Node>,
    },
    List(Vec<Node>),
    /// A function, a subscript or a slice.
    Call(Function, Vec<Node>),
    Comprehension {
        element: Box<Node>,
        clauses: Vec<Clause>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Clause {
    /// Binds the next local to each item.
    For(Node),
    If(Node),
}

impl Node {
    pub fn children(&self) -> Vec<&Node> {
        match self {
            Self::Const(_) | Self::Slot(_) | Self::Local(_) => Vec::new(),
            Self::Unary(_, operand) => vec![operand],
            Self::Binary(_, left, right) => vec![left, right],
            Self::Compare(first, rest) => {
                [&**first].into_iter().chain(rest.iter().map(|(_, node)| node)).collect()
            }
            Self::And(nodes) | Self::Or(nodes) | Self::List(nodes) | Self::Call(_, nodes) => {
                nodes.iter().collect()
            }
            Self::If { condition, then, otherwise } => vec![condition, then, otherwise],
            Self::Comprehension { element, clauses } => {
                let clauses = clauses.iter().map(|(Clause::For(node) | Clause::If(node))| node);
                clauses.chain([&**element]).collect()
            }
        }
    }

    /// The slots that it reads, ascending.
    pub fn slots(&self) -> Vec<usize> {
        let mut slots = Vec::new();
        let mut pending = vec![self];
        while let Some(node) = pending.pop() {
            if let Self::Slot(slot) = node {
                slots.push(*slot);
            }
            pending.extend(node.children());
        }
        slots.sort_unstable();
        slots.dedup();
        slots
    }

    /// A copy in which each slot that `replace` has a node for is replaced by it.
    pub fn with_slots(&self, replace: &dyn Fn(usize) -> Option<Node>) -> Node {
        let copy = |node: &Node| node.with_slots(replace);
        let boxed = |node: &Node| Box::new(copy(node));
        let all = |nodes: &[Node]| nodes.iter().map(copy).collect();
        match self {
            Self::Slot(slot) => replace(*slot).unwrap_or(Self::Slot(*slot)),
            Self::Const(_) | Self::Local(_) => self.clone(),
            Self::Unary(op, operand) => Self::Unary(*op, boxed(operand)),
            Self::Binary(op, left, right) => Self::Binary(*op, boxed(left), boxed(right)),
            Self::Compare(first, rest) => Self::Compare(
                boxed(first),
                rest.iter().map(|(op, node)| (*op, copy(node))).collect(),
            ),
            Self::And(nodes) => Self::And(all(nodes)),
            Self::Or(nodes) => Self::Or(all(nodes)),
            Self::List(nodes) => Self::List(all(nodes)),
            Self::Call(function, nodes) => Self::Call(*function, all(nodes)),
            Self::If { condition, then, otherwise } => Self::If {
                condition: boxed(condition),
                then: boxed(then),
                otherwise: boxed(otherwise),
            },
            Self::Comprehension { element, clauses } => {
                let clauses = clauses.iter().map(|clause| match clause {
                    Clause::For(node) => Clause::For(copy(node)),
                    Clause::If(node) => Clause::If(copy(node)),
                });
                Self::Comprehension { element: boxed(element), clauses: clauses.collect() }
            }
        }
    }
}

//! Evaluates a tree whose names have been resolved.

use smallvec::SmallVec;

use super::budget::Budget;
use super::{Clause, EvalError, Node, Value};

impl Node {
    pub fn eval(&self, slots: &[Value]) -> Result<Value, EvalError> {
        self.eval_within(slots, &mut Budget::default())
    }

    pub(super) fn eval_within(
        &self,
        slots: &[Value],
        budget: &mut Budget,
    ) -> Result<Value, EvalError> {
        Evaluator { slots, locals: Vec::new(), budget }.eval(self)
    }
}

struct Evaluator<'a> {
    slots: &'a [Value],
    locals: Vec<Value>,
    budget: &'a mut Budget,
}

impl Evaluator<'_> {
    fn eval(&mut self, node: &Node) -> Result<Value, EvalError> {
        self.budget.spend(1)?;
        let unbound = || EvalError::Invalid("a name has no value here".into());
        match node {
            Node::Const(value) => Ok(value.clone()),
            Node::Slot(slot) => self.slots.get(*slot).cloned().ok_or_else(unbound),
            Node::Local(local) => self.locals.get(*local).cloned().ok_or_else(unbound),
            Node::Unary(op, operand) => op.apply(&self.eval(operand)?),
            Node::Binary(op, left, right) => {
                let (left, right) = (self.eval(left)?, self.eval(right)?);
                op.apply_within(&left, &right, self.budget)
            }
            Node::Compare(first, rest) => {
                let mut left = self.eval(first)?;
                for (op, node) in rest {
                    let right = self.eval(node)?;
                    self.budget.traverse(&right)?;
                    if !op.holds(&left, &right)? {
                        return Ok(Value::Bool(false));
                    }
                    left = right;
                }
                Ok(Value::Bool(true))
            }
            Node::And(operands) => self.first_that_is(false, operands),
            Node::Or(operands) => self.first_that_is(true, operands),
            Node::If { condition, then, otherwise } => {
                let chosen = if self.eval(condition)?.is_true() { then } else { otherwise };
                self.eval(chosen)
            }
            Node::List(items) => {
                let items = items.iter().map(|item| self.eval(item)).collect::<Result<_, _>>()?;
                self.budget.list(items)
            }
            Node::Call(function, arguments) => self.call(*function, arguments),
            Node::Comprehension { element, clauses } => {
                let mut items = Vec::new();
                self.comprehend(element, clauses, &mut items)?;
                self.budget.list(items)
            }
        }
    }

    fn call(&mut self, function: super::Function, arguments: &[Node]) -> Result<Value, EvalError> {
        let mut values = SmallVec::<[Value; 4]>::new();
        for argument in arguments {
            values.push(self.eval(argument)?);
        }
        function.apply(&values, self.budget)
    }

    /// The first operand with this truth value, or else the last operand.
    fn first_that_is(&mut self, truth: bool, operands: &[Node]) -> Result<Value, EvalError> {
        let mut value = Value::Bool(!truth);
        for operand in operands {
            value = self.eval(operand)?;
            if value.is_true() == truth {
                break;
            }
        }
        Ok(value)
    }

    fn comprehend(
        &mut self,
        element: &Node,
        clauses: &[Clause],
        items: &mut Vec<Value>,
    ) -> Result<(), EvalError> {
        match clauses.split_first() {
            None => items.push(self.eval(element)?),
            Some((Clause::If(condition), rest)) => {
                if self.eval(condition)?.is_true() {
                    self.comprehend(element, rest, items)?;
                }
            }
            Some((Clause::For(list), rest)) => {
                for item in self.eval(list)?.items()?.iter() {
                    self.locals.push(item.clone());
                    self.comprehend(element, rest, items)?;
                    self.locals.pop();
                }
            }
        }
        Ok(())
    }
}

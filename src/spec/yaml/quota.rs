//! A limit on a whole document's expressions.

use super::Yaml;
use crate::expr::{Expr, Node, Scope, Value};
use crate::spec::flaw::Checked;

/// Limits the total expanded size of a spec's expressions. Each one also has its own limit.
#[derive(Default)]
pub struct Quota {
    taken: usize,
}

impl Quota {
    pub fn take(&mut self, node: &Yaml, items: usize) -> Checked<()> {
        const MOST: usize = 3_000_000;
        self.taken += items;
        if self.taken > MOST {
            return Err(
                node.flaw(format!("the spec's lists and texts expand to more than {MOST} items"))
            );
        }
        Ok(())
    }

    pub fn parse(&mut self, node: &Yaml, scope: &Scope) -> Checked<Expr> {
        let expr = node.expression(scope)?;
        let mut pending = vec![expr.node()];
        while let Some(part) = pending.pop() {
            pending.extend(part.children());
            self.take(node, if let Node::Const(value) = part { weight(value) } else { 1 })?;
        }
        Ok(expr)
    }
}

pub fn weight(value: &Value) -> usize {
    match value {
        Value::List(items) => 1 + items.iter().map(weight).sum::<usize>(),
        Value::Str(text) => 1 + text.len(),
        _ => 1,
    }
}

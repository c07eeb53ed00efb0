//! Bounds the time and memory of one evaluation.

use super::{EvalError, Value};

/// Items in a list, nested ones included, or bytes in a string.
pub const LONGEST_SEQUENCE: usize = 1_000_000;
const DEEPEST_LIST: usize = 16;
const MOST_STEPS: usize = 10_000_000;

#[derive(Default)]
pub struct Budget {
    spent: usize,
}

impl Budget {
    pub fn spend(&mut self, steps: usize) -> Result<(), EvalError> {
        self.spent = self.spent.saturating_add(steps);
        if self.spent > MOST_STEPS {
            return Err(EvalError::Limit(format!("it takes more than {MOST_STEPS} steps")));
        }
        Ok(())
    }

    /// Counts the cost of a sequence before it is built.
    pub fn allocate(&mut self, length: usize) -> Result<(), EvalError> {
        if length > LONGEST_SEQUENCE {
            let limit =
                format!("a list, range or string may hold {LONGEST_SEQUENCE} items at most");
            return Err(EvalError::Limit(limit));
        }
        self.spend(length)
    }

    /// Counts the cost of visiting all of a value, and returns its size. Lists share their items,
    /// so a value can be far larger than the memory that it uses.
    pub fn traverse(&mut self, value: &Value) -> Result<usize, EvalError> {
        self.traverse_at(value, 0)
    }

    fn traverse_at(&mut self, value: &Value, depth: usize) -> Result<usize, EvalError> {
        match value {
            Value::Str(text) => self.spend(text.len()).map(|()| text.len()),
            Value::List(_) if depth >= DEEPEST_LIST => {
                Err(EvalError::Limit(format!("lists may nest {DEEPEST_LIST} deep at most")))
            }
            Value::List(items) => {
                self.spend(items.len())?;
                let mut size = 0;
                for item in items.iter() {
                    size += self.traverse_at(item, depth + 1)?.max(1);
                }
                Ok(size)
            }
            _ => Ok(1),
        }
    }

    pub fn list(&mut self, items: Vec<Value>) -> Result<Value, EvalError> {
        let list = Value::List(items.into());
        let size = self.traverse(&list)?;
        self.allocate(size).map(|()| list)
    }
}

//! The names that an expression may use.

use std::collections::BTreeMap;

use super::{Node, Value};

#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// Each name's meaning, or why it has none here.
    names: BTreeMap<String, Result<Node, String>>,
}

impl Scope {
    /// Binds each name to the slot at its position.
    #[cfg(test)]
    pub fn of_slots<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut scope = Self::default();
        for (slot, name) in names.into_iter().enumerate() {
            scope.bind_slot(name, slot);
        }
        scope
    }

    pub fn bind_slot(&mut self, name: &str, slot: usize) {
        self.names.insert(name.to_owned(), Ok(Node::Slot(slot)));
    }

    pub fn bind_constant(&mut self, name: &str, value: Value) {
        self.names.insert(name.to_owned(), Ok(Node::Const(value)));
    }

    /// Makes any use of a name that is otherwise unbound an error that gives this reason.
    pub fn forbid(&mut self, name: &str, reason: &str) {
        if !self.is_bound(name) {
            self.names.insert(name.to_owned(), Err(reason.to_owned()));
        }
    }

    pub fn is_bound(&self, name: &str) -> bool {
        self.meaning(name).is_some()
    }

    /// The slot or constant that a name is bound to.
    pub fn meaning(&self, name: &str) -> Option<&Node> {
        self.get(name)?.as_ref().ok()
    }

    pub(super) fn get(&self, name: &str) -> Option<&Result<Node, String>> {
        self.names.get(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().filter(|(_, meaning)| meaning.is_ok()).map(|(name, _)| name.as_str())
    }
}

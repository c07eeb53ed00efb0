//! Reads the names that a spec defines: constants, sizes and parameters.

use std::collections::HashSet;

use super::sizes;
use crate::expr::{self, Expr, Scope, Value};
use crate::spec::flaw::{Checked, Flaw};
use crate::spec::kernel::GRID_NAMES;
use crate::spec::words::is_identifier;
use crate::spec::yaml::values::{read_constant, read_values};
use crate::spec::yaml::{Entry, Quota, Yaml, weight};
use crate::spec::{Parameter, Size};

const MOST_PARAMETERS: usize = 256;
const MOST_CONSTANTS: usize = 4096;
const RESERVED: &[&str] = &["time", "sm_count", "kernel_tuner", "build_dir"];

#[derive(Default)]
pub struct Names {
    pub parameters: Vec<Parameter>,
    /// At least one.
    pub sizes: Vec<Size>,
    /// The definitions of the constants that are computed from those that `sizes` sets. They are
    /// the last of each size's constants.
    pub derived: Vec<Expr>,
    /// The constants that all sizes share.
    pub shared: Scope,
}

impl Names {
    pub fn read(root: &Yaml, quota: &mut Quota, warnings: &mut Vec<Flaw>) -> Checked<Self> {
        let entries = root.required("parameters")?.entries()?;
        if entries.is_empty() || entries.len() > MOST_PARAMETERS {
            let message = format!("a spec has from 1 to {MOST_PARAMETERS} parameters");
            return Err(root.required("parameters")?.flaw(message));
        }
        let mut names = Self::default();
        let mut scope = names.read_constants(root, entries, quota)?;
        scope.forbid(
            "sm_count",
            "the space must be the same on every GPU; use it in `grid` or `problem_size`",
        );
        for entry in entries {
            scope.forbid(&entry.name, "values cannot depend on a parameter; write a restriction");
        }
        for entry in entries {
            check_name(entry)?;
            if scope.is_bound(&entry.name) {
                return Err(
                    entry.flaw(format!("`{}` is both a constant and a parameter", entry.name))
                );
            }
            let values = distinct(entry, read_values(&entry.value, &scope, quota)?, warnings)?;
            names.parameters.push(Parameter { name: entry.name.to_string(), values });
        }
        Ok(names)
    }

    /// The shared constants and the parameters.
    pub fn parameter_scope(&self) -> Scope {
        let mut scope = self.shared.clone();
        for (slot, parameter) in self.parameters.iter().enumerate() {
            scope.bind_slot(&parameter.name, slot);
        }
        scope
    }

    /// Reads `constants` and `sizes`. Returns all constants, with those that vary bound to slots.
    fn read_constants(
        &mut self,
        root: &Yaml,
        parameters: &[Entry],
        quota: &mut Quota,
    ) -> Checked<Scope> {
        let varying = sizes::names(root)?;
        let entries = root.entries_of("constants")?;
        if let Some(entry) = entries.get(MOST_CONSTANTS).or(varying.get(MOST_CONSTANTS).copied()) {
            return Err(entry.flaw(format!("a spec has {MOST_CONSTANTS} constants at most")));
        }
        let mut scope = Scope::default();
        for (at, entry) in varying.iter().enumerate() {
            check_name(entry)?;
            scope.bind_slot(&entry.name, parameters.len() + at);
        }
        let mut derived = Vec::new();
        for entry in parameters {
            scope.forbid(&entry.name, "a constant cannot depend on a parameter");
        }
        for entry in entries {
            scope.forbid(&entry.name, "a constant can use only those above it");
        }
        for entry in entries.iter().filter(|entry| varying.iter().all(|set| set.name != entry.name))
        {
            check_name(entry)?;
            let expr = read_constant(&entry.value, &scope, quota)?;
            if let Some(value) = expr.as_constant() {
                scope.bind_constant(&entry.name, value.clone());
                self.shared.bind_constant(&entry.name, value.clone());
            } else {
                scope.bind_slot(&entry.name, parameters.len() + varying.len() + derived.len());
                derived.push((entry, expr));
            }
        }
        self.sizes = sizes::read(root, &varying, &scope, quota)?;
        for size in &mut self.sizes {
            derive(size, parameters.len(), &derived, quota)?;
        }
        self.derived = derived.into_iter().map(|(_, expr)| expr).collect();
        Ok(scope)
    }
}

/// Adds to a size the constants that are computed from its own.
fn derive(
    size: &mut Size,
    parameters: usize,
    derived: &[(&Entry, Expr)],
    quota: &mut Quota,
) -> Checked<()> {
    // No constant reads the parameters' slots, which come first.
    let mut slots = vec![Value::Int(0); parameters];
    slots.extend(size.constants.iter().map(|(_, value)| value.clone()));
    for (Entry { name, value: node, .. }, expr) in derived {
        let value =
            expr.eval(&slots).map_err(|cause| node.flaw(format!("at {}: {cause}", size.label)))?;
        quota.take(node, weight(&value))?;
        slots.push(value.clone());
        size.constants.push((name.to_string(), value));
    }
    Ok(())
}

fn check_name(entry: &Entry) -> Checked<()> {
    let name = &*entry.name;
    if !is_identifier(name) {
        let help = if name.contains(':') {
            "put a space after the colon"
        } else {
            "use letters, digits and `_`, with no digit first"
        };
        return Err(entry.flaw(format!("`{name}` cannot be a name")).help(help));
    }
    if expr::is_keyword(name) || RESERVED.contains(&name) || GRID_NAMES.contains(&name) {
        return Err(entry.flaw(format!("the name `{name}` is reserved")).help("choose another"));
    }
    Ok(())
}

fn distinct(entry: &Entry, values: Vec<Value>, warnings: &mut Vec<Flaw>) -> Checked<Vec<Value>> {
    let name = &entry.name;
    let mut seen = HashSet::with_capacity(values.len());
    let (mut kept, mut repeated) = (Vec::with_capacity(values.len()), None);
    for value in values {
        let unusable = match &value {
            Value::List(_) => {
                Some("is a list; to join lists, write `list(range(...)) + [...]` in quotes")
            }
            Value::Float(number) if !number.is_finite() => Some("is not finite"),
            Value::Str(text) if text.contains(['\0', '\n', '\r']) => {
                Some("holds a line break or a NUL")
            }
            _ => None,
        };
        if let Some(cause) = unusable {
            return Err(entry.value.flaw(format!("a value of `{name}` {cause}")));
        }
        if seen.insert(value.to_string()) {
            kept.push(value);
        } else {
            repeated.get_or_insert(value);
        }
    }
    warnings.extend(repeated.map(|value| {
        entry.flaw(format!("`{name}` lists {value} more than once; it is tried once"))
    }));
    if kept.is_empty() {
        return Err(entry
            .flaw(format!("`{name}` has no values"))
            .help("a range stops before its second number"));
    }
    let is_text = |value: &&Value| value.as_str().is_some();
    if let Some(text) = kept.iter().find(is_text) {
        if kept.iter().filter_map(Value::as_str).any(is_several_numbers) {
            let flaw =
                entry.flaw(format!("a value of `{name}` is text that looks like several numbers"));
            warnings.push(flaw.help("separate values with commas"));
        } else if !kept.iter().all(|value| is_text(&value)) {
            warnings
                .push(entry.flaw(format!("`{name}` mixes numbers with the text {}", text.repr())));
        }
    }
    Ok(kept)
}

fn is_several_numbers(text: &str) -> bool {
    let pieces: Vec<_> = text.split([' ', ';', '\t']).filter(|piece| !piece.is_empty()).collect();
    pieces.len() > 1 && pieces.iter().all(|piece| Value::parse_number(piece).is_some())
}

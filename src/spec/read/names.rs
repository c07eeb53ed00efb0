//! Reads the names that a spec defines: constants, sizes and parameters.

use std::collections::HashSet;

use crate::expr::{Expr, Node, Scope, Value};
use crate::spec::error::{Checked, Flaw};
use crate::spec::kernel::GRID_NAMES;
use crate::spec::text::{has_word, is_identifier, split_words};
use crate::spec::yaml::{Entry, Yaml};
use crate::spec::{Parameter, Size};

const MOST_PARAMETERS: usize = 256;
const MOST_SIZES: usize = 256;
const MOST_CONSTANTS: usize = 4096;
const RESERVED: &[&str] = &[
    "time",
    "sm_count",
    "kernel_tuner",
    "build_dir",
    "and",
    "or",
    "not",
    "in",
    "if",
    "else",
    "for",
    "lambda",
    "True",
    "False",
    "true",
    "false",
];

/// Bounds what all of a spec's expressions expand to, as each one's own limit cannot.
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

fn weight(value: &Value) -> usize {
    match value {
        Value::List(items) => 1 + items.iter().map(weight).sum::<usize>(),
        Value::Str(text) => 1 + text.len(),
        _ => 1,
    }
}

pub struct Names {
    pub parameters: Vec<Parameter>,
    pub sizes: Vec<Size>,
    /// The definitions of the last of each size's constants, in the slots of the spec.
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
        let mut names = Self {
            parameters: Vec::new(),
            sizes: read_sizes(root, quota)?,
            derived: Vec::new(),
            shared: Scope::default(),
        };
        names.read_constants(root, entries, quota)?;
        let mut scope = names.shared.clone();
        scope.forbid(
            "sm_count",
            "the space must be the same on every GPU; use it in `grid` or `problem_size`",
        );
        for (name, _) in &names.sizes[0].constants {
            scope.forbid(name, "all sizes share the parameters' values; use it in a restriction");
        }
        for entry in entries {
            scope.forbid(&entry.name, "values cannot depend on a parameter; write a restriction");
        }
        for entry in entries {
            check_name(entry)?;
            if scope.is_bound(&entry.name)
                || names.sizes[0].constants.iter().any(|(name, _)| *name == *entry.name)
            {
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

    fn read_constants(
        &mut self,
        root: &Yaml,
        parameters: &[Entry],
        quota: &mut Quota,
    ) -> Checked<()> {
        let entries = root.entries_of("constants")?;
        if let Some(entry) = entries.get(MOST_CONSTANTS) {
            return Err(entry.flaw(format!("a spec has {MOST_CONSTANTS} constants at most")));
        }
        let given: Vec<_> = self.sizes[0].constants.iter().map(|(name, _)| name.clone()).collect();
        let mut scope = Scope::default();
        for (at, name) in given.iter().enumerate() {
            scope.bind_slot(name, parameters.len() + at);
        }
        for entry in parameters {
            scope.forbid(&entry.name, "a constant cannot depend on a parameter");
        }
        for entry in entries {
            scope.forbid(&entry.name, "a constant can use only those above it");
        }
        for entry in entries.iter().filter(|entry| !given.iter().any(|name| *name == *entry.name)) {
            check_name(entry)?;
            let expr = read_constant(&entry.value, &scope, quota)?;
            if let Some(value) = expr.as_constant() {
                scope.bind_constant(&entry.name, value.clone());
                self.shared.bind_constant(&entry.name, value.clone());
                continue;
            }
            scope.bind_slot(&entry.name, parameters.len() + given.len() + self.derived.len());
            for size in &mut self.sizes {
                let unset = parameters.iter().map(|_| Value::Int(0));
                let slots: Vec<_> =
                    unset.chain(size.constants.iter().map(|(_, value)| value.clone())).collect();
                let value = expr
                    .eval(&slots)
                    .map_err(|cause| entry.value.flaw(format!("at {}: {cause}", size.label)))?;
                quota.take(&entry.value, weight(&value))?;
                size.constants.push((entry.name.to_string(), value));
            }
            self.derived.push(expr);
        }
        Ok(())
    }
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
    if RESERVED.contains(&name) || GRID_NAMES.contains(&name) {
        return Err(entry.flaw(format!("the name `{name}` is reserved")).help("choose another"));
    }
    Ok(())
}

fn read_constant(node: &Yaml, scope: &Scope, quota: &mut Quota) -> Checked<Expr> {
    if node.is_list() {
        return Ok(Expr::constant(Value::List(read_values(node, scope, quota)?.into())));
    }
    let text = node.text()?;
    let names_something = split_words(text).any(|word| scope.is_bound(word));
    match quota.parse(node, scope) {
        Err(_) if node.is_quoted() && !names_something => Ok(Expr::constant(text.into())),
        parsed => parsed,
    }
}

fn fixed(node: &Yaml, expr: &Expr) -> Checked<Value> {
    expr.as_constant().cloned().ok_or_else(|| node.flaw("this cannot depend on `sizes`"))
}

/// A list of values, or an expression for a list or for one value.
pub fn read_values(node: &Yaml, scope: &Scope, quota: &mut Quota) -> Checked<Vec<Value>> {
    let value = match node.items() {
        // YAML has taken the brackets of `[2**i for i in range(5)]` for its own.
        [only] if node.is_list() && only.as_text().is_some_and(is_comprehension) => {
            let listed = Yaml::scalar(&format!("[{}]", only.text()?), &only.span);
            fixed(only, &quota.parse(&listed, scope)?)?
        }
        items if node.is_list() => {
            return items.iter().map(|item| read_value(item, scope, quota)).collect();
        }
        [] => return Ok(Vec::new()),
        _ => fixed(node, &quota.parse(node, scope)?)?,
    };
    Ok(match value {
        Value::List(items) => items.to_vec(),
        single => vec![single],
    })
}

fn is_comprehension(text: &str) -> bool {
    has_word(text, "for") && has_word(text, "in") && text.contains(['(', '['])
}

/// One item of a list: a number, a boolean, arithmetic, or else text such as `float` or `0-3`.
pub fn read_value(node: &Yaml, scope: &Scope, quota: &mut Quota) -> Checked<Value> {
    if node.is_list() {
        let items: Checked<Vec<_>> =
            node.items().iter().map(|item| read_value(item, scope, quota)).collect();
        return Ok(Value::List(items?.into()));
    }
    let text = node.text()?;
    quota.take(node, 1)?;
    let number = Value::parse_number(text.trim());
    if node.is_quoted() {
        // "32" is a number in quotes, but "007" and "1.10" are meant letter for letter.
        return Ok(number
            .filter(|number| number.to_string() == text.trim())
            .unwrap_or_else(|| text.into()));
    }
    let digits = text.trim_start_matches(['-', '+']);
    let is_integer = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    if let Some(number) = number.filter(|_| !is_integer || !digits.starts_with('0')) {
        return Ok(number);
    }
    if let flag @ Value::Bool(_) = Value::parse_literal(text) {
        return Ok(flag);
    }
    let is_one_number =
        digits.starts_with(|c: char| c.is_ascii_digit()) && split_words(digits).count() == 1;
    let is_arithmetic = ["*", "<<", "//", "("].iter().any(|sign| text.contains(sign))
        || split_words(text).any(|word| scope.is_bound(word));
    if !(is_one_number || is_arithmetic) {
        return Ok(text.into());
    }
    match quota.parse(node, scope) {
        Ok(expr) => fixed(node, &expr),
        Err(flaw) if is_integer => Err(flaw),
        Err(_) => Ok(text.into()),
    }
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

/// `sizes` is a list of mappings, or a mapping of lists that stands for all their combinations.
fn read_sizes(root: &Yaml, quota: &mut Quota) -> Checked<Vec<Size>> {
    let Some(node) = root.get("sizes") else { return Ok(vec![Size::default()]) };
    let too_many = || node.flaw(format!("a spec has from 1 to {MOST_SIZES} sizes"));
    let empty = Scope::default();
    let mut rows: Vec<Vec<(String, Value)>> = Vec::new();
    if node.is_map() {
        rows.push(Vec::new());
        for entry in node.entries()? {
            check_name(entry)?;
            let values = read_values(&entry.value, &empty, quota)?;
            if rows.len() * values.len() > MOST_SIZES {
                return Err(too_many());
            }
            let extend = |row: &Vec<_>, value: &Value| {
                [&row[..], &[(entry.name.to_string(), value.clone())]].concat()
            };
            rows =
                rows.iter().flat_map(|row| values.iter().map(|value| extend(row, value))).collect();
        }
    } else {
        let mut names: Vec<&Entry> = Vec::new();
        for size in node.items().iter().take(MOST_SIZES + 1) {
            for entry in size.entries().map_err(|flaw| {
                flaw.help("write `sizes: {n: [1024, 4096]}` or `sizes: [{n: 1024}, {n: 4096}]`")
            })? {
                check_name(entry)?;
                if names.len() <= MOST_CONSTANTS
                    && names.iter().all(|known| known.name != entry.name)
                {
                    names.push(entry);
                }
            }
        }
        for size in node.items().iter().take(MOST_SIZES + 1) {
            let row = names.iter().map(|Entry { name, .. }| {
                let value = size.get(name).or_else(|| root.get("constants")?.get(name));
                let value = value.ok_or_else(|| {
                    size.flaw(format!("this size gives no `{name}`, and `constants` has none"))
                })?;
                Ok((name.to_string(), fixed(value, &read_constant(value, &empty, quota)?)?))
            });
            rows.push(row.collect::<Checked<_>>()?);
        }
    }
    if rows.len() > MOST_SIZES || rows.first().is_none_or(Vec::is_empty) {
        return Err(too_many());
    }
    let mut sizes: Vec<Size> = Vec::new();
    for constants in rows {
        let label = constants
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>()
            .join(",");
        if sizes.iter().any(|size| size.label == label) {
            return Err(node.flaw(format!("the size {label} is given twice")));
        }
        sizes.push(Size { label, constants, problem_size: Vec::new() });
    }
    Ok(sizes)
}

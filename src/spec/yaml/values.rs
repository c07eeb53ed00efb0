//! Reads scalars and lists as the values of expressions.

use super::{Quota, Yaml};
use crate::expr::{Expr, Node, Scope, Value};
use crate::spec::error::Checked;
use crate::spec::words::{has_word, is_identifier, split_words};

/// An expression, a list, or quoted text that is no expression.
pub fn read_constant(node: &Yaml, scope: &Scope, quota: &mut Quota) -> Checked<Expr> {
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

pub fn fixed(node: &Yaml, expr: &Expr) -> Checked<Value> {
    expr.as_constant().cloned().ok_or_else(|| {
        node.flaw("this cannot depend on `sizes`")
            .help("all sizes share these values; narrow them with a restriction, or quote text")
    })
}

/// A list of values, or an expression for a list or for one value.
pub fn read_values(node: &Yaml, scope: &Scope, quota: &mut Quota) -> Checked<Vec<Value>> {
    let value = match node.items() {
        // YAML has taken the brackets of `[2**i for i in range(5)]` for its own.
        [only] if node.is_list() && only.as_text().is_some_and(is_comprehension) => {
            let listed = Yaml::scalar(&format!("[{}]", only.text()?), &only.span);
            fixed(only, &quota.parse(&listed, scope)?)?
        }
        items if node.is_list() => return read_items(items, scope, quota),
        [] => return Ok(Vec::new()),
        _ if node.as_text().is_some_and(is_identifier) => {
            fixed(node, &read_constant(node, scope, quota)?)?
        }
        _ => fixed(node, &quota.parse(node, scope)?)?,
    };
    Ok(match value {
        Value::List(items) => items.to_vec(),
        single => vec![single],
    })
}

/// Among other text, as in `[n, t]`, the name of a constant that `sizes` sets is text too.
fn read_items(items: &[Yaml], scope: &Scope, quota: &mut Quota) -> Checked<Vec<Value>> {
    let values: Vec<_> = items.iter().map(|item| read_value(item, scope, quota)).collect();
    let has_text = values.iter().any(|value| matches!(value, Ok(Value::Str(_))));
    let settled = values.into_iter().zip(items).map(|(value, item)| match item.as_text() {
        Some(word) if has_text && matches!(scope.meaning(word), Some(Node::Slot(_))) => {
            Ok(word.into())
        }
        _ => value,
    });
    settled.collect()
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

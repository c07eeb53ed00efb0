//! Writes a tree as YAML that a person would write.

use super::{Content, Entry, Yaml};
use crate::expr::Value;

const WIDEST_LINE: usize = 100;

pub fn emit(root: &Yaml) -> String {
    let mut text = String::new();
    for entry in root.entries().unwrap_or_default() {
        write_entry(&mut text, entry, "");
    }
    text
}

fn write_entry(text: &mut String, entry: &Entry, indent: &str) {
    let start = format!("{indent}{}:", scalar(&entry.name, false, false));
    let inline = inline(&entry.value, false);
    let fits = start.len() + inline.len() < WIDEST_LINE;
    let is_short = |item: &Yaml| item.as_text().is_some_and(|text| !text.contains(' '));
    match &entry.value.content {
        Content::Map(entries) if !entries.is_empty() && (indent.is_empty() || !fits) => {
            *text += &format!("{start}\n");
            entries.iter().for_each(|entry| write_entry(text, entry, &format!("{indent}  ")));
        }
        Content::List(items) if !items.iter().all(is_short) => {
            *text += &format!("{start}\n");
            text.extend(
                items.iter().map(|item| format!("{indent}  - {}\n", self::inline(item, false))),
            );
        }
        _ => *text += &format!("{start} {inline}\n"),
    }
}

fn inline(node: &Yaml, in_brackets: bool) -> String {
    match &node.content {
        Content::Null => "null".into(),
        Content::Scalar { text, quoted, .. } => scalar(text, *quoted, in_brackets),
        Content::List(items) => {
            format!(
                "[{}]",
                items.iter().map(|item| inline(item, true)).collect::<Vec<_>>().join(", ")
            )
        }
        Content::Map(entries) => {
            let entries = entries.iter().map(|entry| {
                format!("{}: {}", scalar(&entry.name, false, true), inline(&entry.value, true))
            });
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
    }
}

pub fn scalar(text: &str, quoted: bool, in_brackets: bool) -> String {
    let is_harmless = |c: char| {
        c.is_ascii_alphanumeric()
            || " _-+*/%<>=!().".contains(c)
            || (!in_brackets && ",[]".contains(c))
    };
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric() || "_(./".contains(c))
        || (text.starts_with('-') && text.len() > 1 && !text.starts_with("- "));
    let is_plain = starts_well
        && text.chars().all(is_harmless)
        && !text.ends_with(' ')
        && !text.eq_ignore_ascii_case("null");
    if is_plain && !quoted { text.into() } else { Value::from(text).to_json().to_string() }
}

//! Writes YAML.

use serde_yaml::Value as Emitted;

use super::{Content, Yaml};
use crate::expr::Value;

pub fn emit(root: &Yaml) -> Result<String, serde_yaml::Error> {
    serde_yaml::to_string(&emitted(root))
}

fn emitted(node: &Yaml) -> Emitted {
    match &node.content {
        Content::Null => Emitted::Null,
        Content::Scalar { text, quoted, .. } => match Value::parse_literal(text) {
            Value::Int(number) if !quoted => number.into(),
            Value::Float(number) if !quoted => number.into(),
            Value::Bool(flag) if !quoted => flag.into(),
            _ => text.as_ref().into(),
        },
        Content::List(items) => items.iter().map(emitted).collect(),
        Content::Map(entries) => {
            let pairs =
                entries.iter().map(|entry| (entry.name.as_ref().into(), emitted(&entry.value)));
            Emitted::Mapping(pairs.collect())
        }
    }
}

/// Text as the value of a key, in quotes if it needs them.
pub fn scalar(text: &str) -> String {
    serde_yaml::to_string(text).unwrap_or_default().trim_end().to_owned()
}

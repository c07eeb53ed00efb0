//! A YAML or JSON document as a tree that remembers where each part was written.
//!
//! Scalars stay text until a reader asks for a number, a word or an expression.

mod emit;
mod feed;
mod parse;
mod quota;
pub mod values;

use std::ops::{Range, RangeInclusive};
use std::rc::Rc;
use std::time::Duration;

pub use emit::{emit, scalar as emit_scalar};
pub use parse::{join_surrogates, parse, parse_streaming};
pub use quota::{Quota, weight};

use super::flaw::{Checked, Flaw};
use super::parse_duration;
use crate::expr::{Expr, Scope, Value};

#[derive(Debug, Clone)]
pub struct Yaml {
    pub content: Content,
    pub span: Range<usize>,
}

#[derive(Debug, Clone)]
pub enum Content {
    Null,
    Scalar {
        text: Rc<str>,
        quoted: bool,
        /// Where the text starts in the file, if it appears there unchanged.
        offset: Option<usize>,
    },
    List(Rc<[Yaml]>),
    Map(Rc<[Entry]>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub name: Rc<str>,
    pub key: Range<usize>,
    pub value: Yaml,
}

impl Entry {
    pub fn flaw(&self, message: impl Into<String>) -> Flaw {
        Flaw::new(self.key.clone(), message)
    }
}

impl Yaml {
    /// Generated text. Errors in it point to this span.
    pub fn scalar(text: &str, span: &Range<usize>) -> Self {
        let content = Content::Scalar { text: text.into(), quoted: false, offset: None };
        Self { content, span: span.clone() }
    }

    pub fn flaw(&self, message: impl Into<String>) -> Flaw {
        Flaw::new(self.span.clone(), message)
    }

    pub fn is_not(&self, wanted: &str) -> Flaw {
        let found = match &self.content {
            Content::Null => "empty".into(),
            Content::Scalar { text, .. } => format!("`{text}`"),
            Content::List(_) => "a list".into(),
            Content::Map(_) => "a mapping".into(),
        };
        self.flaw(format!("expected {wanted}, but this is {found}"))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.content, Content::Map(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.content, Content::List(_))
    }

    pub fn is_quoted(&self) -> bool {
        matches!(self.content, Content::Scalar { quoted: true, .. })
    }

    pub fn as_text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn text(&self) -> Checked<&str> {
        self.as_text().ok_or_else(|| match self.content {
            Content::Map(_) => self
                .is_not("one value")
                .help("put text in quotes if it starts with `{` or holds `: `"),
            _ => self.is_not("one value"),
        })
    }

    /// A list's items. One value stands for a list of one, and nothing for an empty list.
    pub fn items(&self) -> &[Yaml] {
        match &self.content {
            Content::List(items) => items,
            Content::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self) -> Checked<&[Entry]> {
        match &self.content {
            Content::Map(entries) => Ok(entries),
            Content::Null => Ok(&[]),
            _ => Err(self.is_not("a mapping of `name: value`")),
        }
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries().ok()?.iter().find(|entry| &*entry.name == name)
    }

    /// A key's value. A key with no value counts as absent.
    pub fn get(&self, name: &str) -> Option<&Yaml> {
        let value = &self.entry(name)?.value;
        (!matches!(value.content, Content::Null)).then_some(value)
    }

    pub fn items_of(&self, name: &str) -> &[Yaml] {
        self.get(name).map_or(&[], Self::items)
    }

    pub fn entries_of(&self, name: &str) -> Checked<&[Entry]> {
        self.get(name).map_or(Ok(&[]), Self::entries)
    }

    pub fn optional<'a, T>(
        &'a self,
        name: &str,
        read: impl FnOnce(&'a Yaml) -> Checked<T>,
    ) -> Checked<Option<T>> {
        self.get(name).map(read).transpose()
    }

    pub fn required(&self, name: &str) -> Checked<&Yaml> {
        self.entries()?;
        self.get(name).ok_or_else(|| match self.entry(name) {
            Some(entry) => entry.flaw(format!("`{name}` has no value")),
            None => self.flaw(format!("`{name}` is missing here")),
        })
    }

    /// The position of the first key or value that equals this text.
    pub fn find(&self, wanted: &str) -> Option<Range<usize>> {
        match &self.content {
            Content::Null => None,
            Content::Scalar { text, .. } => (text.trim() == wanted).then(|| self.span.clone()),
            Content::List(items) => items.iter().find_map(|item| item.find(wanted)),
            Content::Map(entries) => entries.iter().find_map(|entry| {
                (&*entry.name == wanted)
                    .then(|| entry.key.clone())
                    .or_else(|| entry.value.find(wanted))
            }),
        }
    }

    pub fn allow_keys(&self, known: &[&str]) -> Checked<()> {
        match self.entries()?.iter().find(|entry| !known.contains(&&*entry.name)) {
            Some(entry) if entry.name.contains(':') => Err(entry
                .flaw(format!("unknown key `{}`", entry.name))
                .help("put a space after the colon")),
            Some(entry) => Err(entry
                .flaw(format!("unknown key `{}`", entry.name))
                .suggest(&entry.name, known.iter().copied())),
            None => Ok(()),
        }
    }

    /// One of some words, in any letter case.
    pub fn choice<T: Copy>(&self, what: &str, choices: &[(&str, T)]) -> Checked<T> {
        let text = self.text()?.trim();
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|&(_, choice)| choice).ok_or_else(|| {
            self.flaw(format!("unknown {what} `{text}`"))
                .suggest(text, choices.iter().map(|&(word, _)| word))
        })
    }

    pub fn flag(&self) -> Checked<bool> {
        match self.text()?.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" | "1.0" => Ok(true),
            "false" | "no" | "off" | "0" | "0.0" => Ok(false),
            _ => Err(self.is_not("true or false")),
        }
    }

    /// What follows the colon of an unquoted `lambda p: ...`, which YAML takes for a mapping.
    pub fn lambda_body(&self) -> Option<&Yaml> {
        match self.entries() {
            Ok([only]) if only.name.starts_with("lambda ") => Some(&only.value),
            _ => None,
        }
    }

    pub fn expression(&self, scope: &Scope) -> Checked<Expr> {
        if let Some(body) = self.lambda_body() {
            return body.expression(scope);
        }
        Expr::parse(self.text()?, scope).map_err(|error| {
            let span = match self.content {
                Content::Scalar { offset: Some(offset), .. } => {
                    offset + error.span.start..offset + error.span.end
                }
                _ => self.span.clone(),
            };
            let flaw = Flaw::new(span, error.message);
            match error.help {
                Some(help) => flaw.help(help),
                None => flaw,
            }
        })
    }

    fn literal(&self) -> Option<Value> {
        self.expression(&Scope::default()).ok()?.as_constant().cloned()
    }

    pub fn number(&self) -> Checked<f64> {
        let number = self.literal().and_then(|value| value.as_f64());
        number.filter(|number| number.is_finite()).ok_or_else(|| self.is_not("a number"))
    }

    pub fn whole<T>(&self, range: RangeInclusive<T>) -> Checked<T>
    where
        T: TryFrom<i64> + std::str::FromStr + PartialOrd + std::fmt::Display,
    {
        let computed = || {
            let value = self.literal()?;
            let whole = value.truncated().ok().filter(|&whole| value.equals(&Value::Int(whole)))?;
            T::try_from(whole).ok()
        };
        let whole = self.text()?.trim().parse().ok().or_else(computed);
        whole.filter(|whole| range.contains(whole)).ok_or_else(|| {
            self.is_not(&format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    pub fn duration(&self) -> Checked<Duration> {
        parse_duration(self.text()?).map_err(|cause| self.flaw(cause))
    }
}

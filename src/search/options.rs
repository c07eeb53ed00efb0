//! Reads a strategy's options, and remembers which ones it knows.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::SearchError;
use crate::expr::Value;

pub struct Options<'a> {
    strategy: &'static str,
    given: &'a BTreeMap<String, Value>,
    known: Vec<&'static str>,
}

impl<'a> Options<'a> {
    pub fn new(strategy: &'static str, given: &'a BTreeMap<String, Value>) -> Self {
        Self { strategy, given, known: Vec::new() }
    }

    pub fn strategy(&self) -> &'static str {
        self.strategy
    }

    pub fn count(
        &mut self,
        name: &'static str,
        range: RangeInclusive<u64>,
    ) -> Result<Option<u64>, SearchError> {
        let expected = match *range.end() {
            u64::MAX => format!("a whole number, at least {}", range.start()),
            end => format!("a whole number from {} to {end}", range.start()),
        };
        self.read(name, expected, |value| {
            let number = number(value).filter(|number| number.fract() == 0.0 && *number >= 0.0)?;
            Some(number as u64).filter(|count| range.contains(count))
        })
    }

    pub fn number(
        &mut self,
        name: &'static str,
        default: f64,
        range: RangeInclusive<f64>,
    ) -> Result<f64, SearchError> {
        let expected = format!("a number from {:?} to {:?}", range.start(), range.end());
        let given = self.read(name, expected, |value| number(value).filter(|n| range.contains(n)));
        Ok(given?.unwrap_or(default))
    }

    pub fn flag(&mut self, name: &'static str, default: bool) -> Result<bool, SearchError> {
        let given = self.read(name, "true or false".into(), |value| {
            match value.to_string().to_lowercase().as_str() {
                "true" | "1" => Some(true),
                "false" | "0" => Some(false),
                _ => None,
            }
        });
        Ok(given?.unwrap_or(default))
    }

    /// One of several named alternatives, of which the first is the default.
    pub fn choice<T: Copy>(
        &mut self,
        name: &'static str,
        choices: &[(&str, T)],
    ) -> Result<T, SearchError> {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let given = self.read(name, format!("one of: {}", names.join(", ")), |value| {
            let text = value.to_string();
            choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()))
        });
        Ok(given?.unwrap_or(&choices[0]).1)
    }

    pub fn list(&mut self, name: &'static str) -> Result<Option<Vec<Value>>, SearchError> {
        self.read(name, "a list".into(), |value| match value {
            Value::List(items) => Some(items.to_vec()),
            _ => None,
        })
    }

    /// Rejects any option that the strategy did not read.
    pub fn finish(self) -> Result<(), SearchError> {
        let is_known = |name: &str| self.known.iter().any(|known| known.eq_ignore_ascii_case(name));
        match self.given.keys().find(|name| !is_known(name)) {
            None => Ok(()),
            Some(name) => Err(SearchError::UnknownOption {
                strategy: self.strategy,
                name: name.clone(),
                known: self.known,
            }),
        }
    }

    fn read<T>(
        &mut self,
        name: &'static str,
        expected: String,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, SearchError> {
        self.known.push(name);
        let Some((_, value)) = self.given.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))
        else {
            return Ok(None);
        };
        convert(value).map(Some).ok_or_else(|| SearchError::BadOption {
            strategy: self.strategy,
            name,
            found: format!("`{value}`"),
            expected,
        })
    }
}

fn number(value: &Value) -> Option<f64> {
    match value {
        Value::Str(text) => text.trim().parse().ok(),
        Value::Bool(_) => None,
        _ => value.as_f64(),
    }
}

//! Tunable parameters, and a choice of one value for each.

use serde::{Deserialize, Serialize};

use crate::expr::Value;
use crate::task::Config;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    /// At least one, with no repeats, in the order written.
    pub values: Vec<Value>,
}

impl Config {
    /// Each parameter's name and chosen value.
    pub fn values<'a>(
        &'a self,
        parameters: &'a [Parameter],
    ) -> impl Iterator<Item = (&'a str, &'a Value)> {
        parameters.iter().zip(&self.0).filter_map(|(parameter, &at)| {
            Some((parameter.name.as_str(), parameter.values.get(at as usize)?))
        })
    }

    /// Such as `x=1 y=2`.
    pub fn describe(&self, parameters: &[Parameter]) -> String {
        let values = self.values(parameters).map(|(name, value)| format!("{name}={value}"));
        values.collect::<Vec<_>>().join(" ")
    }
}

//! Tunable parameters, and a choice of one value for each.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::expr::Value;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    /// At least one, with no repeats, in the order written.
    pub values: Vec<Value>,
}

/// For each parameter, in order, the position of its value.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Config(pub SmallVec<[u32; 12]>);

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
}

impl FromIterator<u32> for Config {
    fn from_iter<I: IntoIterator<Item = u32>>(positions: I) -> Self {
        Self(positions.into_iter().collect())
    }
}

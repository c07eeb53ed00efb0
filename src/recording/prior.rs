//! Carries a recording's results over to another space, by the names and values of parameters.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::table::ValueKey;
use super::{Recorded, Recording, RecordingError};
use crate::search::Prior;
use crate::spec::{Objective, Parameter};
use crate::task::Config;

/// For one parameter of the spec: its index in the recording, and each recorded value's index in
/// the spec.
type Column = Option<(usize, Vec<Option<u32>>)>;

impl Recording {
    /// Results with a value that the spec does not list are left out. A parameter that the
    /// recording lacks takes its first value. If the recording has no values for the objective, its
    /// own objective is used.
    pub fn prior_for(
        &self,
        parameters: &[Parameter],
        objective: &Objective,
    ) -> Result<Prior, RecordingError> {
        let refuse = |problem| RecordingError::File { path: self.path.clone(), problem };
        let columns: Vec<_> = parameters.iter().map(|parameter| self.column(parameter)).collect();
        let has_choices = parameters.iter().any(|parameter| parameter.values.len() > 1);
        if has_choices && columns.iter().all(Option::is_none) {
            let names: Vec<_> = self.parameters.iter().map(|p| p.name.as_str()).collect();
            return Err(refuse(format!(
                "it cannot guide this search, because it shares no tuned parameter with it. Its \
                 parameters are: {}",
                names.join(", ")
            )));
        }
        let has_figure = self.entries.iter().any(|entry| entry.figure(&objective.name).is_some());
        if !has_figure && objective.name != self.objective.name {
            self.objectives()?;
        }
        let cost = |entry: &Recorded| match entry.objective? {
            own if objective.name == self.objective.name => Some(objective.cost(own)),
            _ if has_figure => entry.figure(&objective.name).map(|value| objective.cost(value)),
            own => Some(self.objective.cost(own)),
        };
        let mut costs: IndexMap<Config, Option<f64>> = IndexMap::new();
        for entry in &self.entries {
            let positions = columns.iter().map(|column| match column {
                Some((at, positions)) => positions[entry.config.0[*at] as usize],
                None => Some(0),
            });
            if let Some(config) = positions.collect() {
                let best = costs.entry(config).or_default();
                *best = best.iter().copied().chain(cost(entry)).min_by(f64::total_cmp);
            }
        }
        if costs.is_empty() {
            let problem = "it cannot guide this search, because each of its results has a value \
                           that the spec does not list";
            return Err(refuse(problem.into()));
        }
        Ok(Prior(costs.into_iter().collect()))
    }

    fn column(&self, parameter: &Parameter) -> Column {
        let at = self.parameters.iter().position(|recorded| recorded.name == parameter.name)?;
        let places = parameter.values.iter().map(ValueKey::of).zip(0..);
        let places: FxHashMap<_, u32> = places.collect();
        let recorded = self.parameters[at].values.iter();
        let positions: Vec<_> = recorded.map(|v| places.get(&ValueKey::of(v)).copied()).collect();
        // A fixed parameter with a different value, such as a problem size, does not exclude any
        // result.
        let differs_as_a_constant = parameter.values.len() == 1 && !positions.contains(&Some(0));
        (!differs_as_a_constant).then_some((at, positions))
    }
}

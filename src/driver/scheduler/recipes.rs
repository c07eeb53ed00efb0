//! Adds to the journal how the best kernels were compiled, so that an export needs no spec.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::driver::workload::{Stage, Workload};
use crate::journal::{BuiltWith, Entry, Parameters, Purpose, Record};
use crate::spec::{BackendKind, Point, Role, Spec};
use crate::task::{Config, DeviceClass, Outcome};

pub struct Recipes {
    spec: Arc<Spec>,
    /// The least cost so far of each class and size.
    best: Vec<(DeviceClass, String, f64)>,
    /// The SMs that each class's latest best had.
    sm_counts: IndexMap<DeviceClass, u32>,
}

impl Recipes {
    /// None unless kernels are measured.
    pub fn new(workload: &Workload) -> Option<Self> {
        let Workload::Tuning { spec, stage: Stage::Measure } = workload else {
            return None;
        };
        let recipes = Self { spec: spec.clone(), best: Vec::new(), sm_counts: IndexMap::new() };
        (spec.backend != BackendKind::Command).then_some(recipes)
    }

    /// Puts each recipe before the record that needs it.
    pub fn add_to(&mut self, records: Vec<Record>) -> Vec<Record> {
        let mut all = Vec::with_capacity(records.len());
        for record in records {
            match &record {
                Record::Result(entry) if self.is_new_best(entry) => {
                    self.note_sm_count(&entry.class, &entry.metrics);
                    all.extend(self.recipe(&entry.class, &entry.size, &entry.parameters));
                }
                Record::Verdict(verdict) => {
                    if let Some(winner) = verdict.ranking.first() {
                        self.note_sm_count(&verdict.class, &winner.metrics);
                        all.extend(self.recipe(&verdict.class, &verdict.size, &winner.parameters));
                    }
                }
                Record::Compromise(choice) => {
                    let sizes = self.spec.sizes().iter().map(|size| &size.label);
                    all.extend(
                        sizes.filter_map(|s| self.recipe(&choice.class, s, &choice.parameters)),
                    );
                }
                _ => {}
            }
            all.push(record);
        }
        all
    }

    fn is_new_best(&mut self, entry: &Entry) -> bool {
        let counts = entry.purpose == Purpose::Task && entry.outcome == Outcome::Ok;
        let figure = entry.objective.filter(|_| counts).zip(self.spec.objectives.first());
        let Some(cost) = figure.map(|(value, objective)| objective.cost(value)) else {
            return false;
        };
        let mut searches = self.best.iter_mut();
        match searches.find(|(class, size, _)| *class == entry.class && *size == entry.size) {
            Some((.., best)) if *best <= cost => return false,
            Some((.., best)) => *best = cost,
            None => self.best.push((entry.class.clone(), entry.size.clone(), cost)),
        }
        true
    }

    fn note_sm_count(&mut self, class: &DeviceClass, metrics: &IndexMap<String, f64>) {
        self.sm_counts.extend(metrics.get("sm_count").map(|&count| (class.clone(), count as u32)));
    }

    fn recipe(&self, class: &DeviceClass, size: &str, parameters: &Parameters) -> Option<Record> {
        let positions = self.spec.parameters.iter().map(|parameter| {
            let chosen = parameters.get(&parameter.name)?;
            Some(parameter.values.iter().position(|value| value.to_json() == *chosen)? as u32)
        });
        let point = Point {
            config: &positions.collect::<Option<Config>>()?,
            size: self.spec.sizes().iter().position(|each| each.label == size)?,
            sm_count: self.sm_counts.get(class).copied(),
        };
        let recipe = self.spec.recipe(point, Role::Candidate).ok()?;
        Some(Record::Recipe(Box::new(BuiltWith {
            class: class.clone(),
            size: size.into(),
            parameters: parameters.clone(),
            defines: recipe.defines.into_iter().collect(),
            options: recipe.options,
            kernels: recipe.kernels,
        })))
    }
}

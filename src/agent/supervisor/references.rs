//! Builds the kernel that gives the right answer.
//!
//! It shares a file with the candidates, so it needs values for the parameters, and the default
//! ones may not compile. Those of any candidate that did compile are then tried.
//!
//! Where the spec has no reference, a trial's baseline takes its place: that is the kernel itself,
//! built with the baseline's values.

use super::admission::Stage;
use super::builds::{BuildInput, Product, Waiter};
use super::outbox::SignalChance;
use super::{Subject, Supervisor};
use crate::protocol::ToDriver;
use crate::spec::{Config, Digest, Point, Role};
use crate::task::{Binary, Target};

/// After so many configurations have failed, the fault is the reference's own.
const TRIES: usize = 4;

/// What one reference serves.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReferenceKey {
    pub target: Target,
    pub size: usize,
    pub sm_count: Option<u32>,
    pub baseline: Option<Config>,
}

pub struct Reference {
    reference_key: ReferenceKey,
    /// The last is the one that it is being built with, or was.
    tried: Vec<Config>,
    /// The build that it holds a use of.
    pub build: Option<Digest>,
    binary: Option<Binary>,
    complaint: String,
}

impl Reference {
    pub fn built(&self) -> Option<(Binary, Config)> {
        self.binary.clone().zip(self.tried.last().cloned())
    }
}

impl Supervisor {
    /// The position of this audience's reference, whose build starts on the first call.
    pub(super) fn reference_for(&mut self, reference_key: ReferenceKey) -> Option<usize> {
        let spec = self
            .subject
            .spec()
            .filter(|spec| spec.has_reference() || reference_key.baseline.is_some())?;
        if let Some(at) =
            self.references.iter().position(|other| other.reference_key == reference_key)
        {
            return Some(at);
        }
        let config =
            reference_key.baseline.clone().or_else(|| spec.reference_config(reference_key.size));
        let (tried, complaint) = (Vec::new(), String::new());
        self.references.push(Reference {
            reference_key,
            tried,
            build: None,
            binary: None,
            complaint,
        });
        let at = self.references.len() - 1;
        // Without one, `review_references` takes the first candidate that compiles.
        if let Some(config) = config {
            self.try_reference(at, config);
        }
        Some(at)
    }

    fn try_reference(&mut self, at: usize, config: Config) {
        let Subject::Kernels(spec, visibility) = &self.subject else { return };
        let reference = &mut self.references[at];
        let ReferenceKey { target, size, sm_count, baseline } = reference.reference_key.clone();
        let role = if baseline.is_some() { Role::Candidate } else { Role::Reference };
        let recipe = spec.recipe(Point { config: &config, size, sm_count }, role);
        reference.tried.push(config);
        let recipe = match recipe {
            Ok(recipe) => visibility.narrow(recipe),
            Err(error) => return reference.complaint = error.to_string(),
        };
        let key = Digest::of(&(&recipe, &target));
        reference.build = Some(key);
        let order = |_: &_| BuildInput::Kernel(recipe, target);
        if let Some(product) = self.builds.demand(key, Waiter::Reference(at), order) {
            self.reference_built(at, product);
        }
    }

    pub(super) fn reference_built(&mut self, at: usize, product: Product) {
        let reference = &mut self.references[at];
        match product {
            Ok(binary) => {
                reference.binary = Some(binary);
                let waiting = self.tasks_in_order(|held| held.awaits_reference(at));
                waiting.into_iter().for_each(|id| self.proceed(id));
            }
            Err(failure) => {
                // An interruption says nothing about the reference, and earns it one more try.
                if failure.1 == SignalChance::Strong && reference.complaint.is_empty() {
                    reference.tried.clear();
                }
                reference.complaint = failure.0.message.unwrap_or_default();
                if let Some(key) = reference.build.take() {
                    self.builds.release(key, Waiter::Reference(at));
                }
            }
        }
    }

    /// Tries again, or gives up, wherever compiled candidates wait for a reference that failed.
    pub(super) fn review_references(&mut self) {
        for at in 0..self.references.len() {
            while self.references[at].build.is_none() && !self.draining {
                let reference = &self.references[at];
                let waiting = self.tasks_in_order(|held| held.awaits_reference(at));
                if let Some(baseline) = reference.reference_key.baseline.clone() {
                    if waiting.is_empty() {
                        break;
                    }
                    // It has compiled before, so the cause may pass.
                    if reference.tried.len() < TRIES {
                        self.try_reference(at, baseline);
                        continue;
                    }
                    self.give_up(ToDriver::Unable(format!(
                        "the configuration that others are compared with does not compile here:\n{}",
                        reference.complaint
                    )));
                    break;
                }
                let trials = waiting.iter().filter_map(|id| self.tasks.get(id)?.trial());
                let untried =
                    trials.map(|trial| &trial.config).find(|it| !reference.tried.contains(it));
                let has_tries = reference.tried.len() < TRIES;
                if let Some(config) = untried.filter(|_| has_tries) {
                    self.try_reference(at, config.clone());
                    continue;
                }
                let more_may_compile = (self.tasks.values())
                    .any(|held| held.reference == Some(at) && held.stage == Stage::Building);
                if !(waiting.is_empty() || has_tries && more_may_compile) {
                    self.give_up(ToDriver::BadSpec(format!(
                        "the kernel compiles, but the reference that `verify` names does not:\n{}",
                        reference.complaint
                    )));
                }
                break;
            }
        }
    }
}

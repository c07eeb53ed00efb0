//! Builds the references: the binaries that give the expected outputs.
//!
//! A reference may fail to compile with its usual parameters. It is then built with the parameters
//! of a task whose own build has succeeded.

use super::Supervisor;
use super::admission::Stage;
use super::builds::{Product, Waiter};
use crate::protocol::ToDriver;
use crate::protocol::child::{ReferencePlan, ReferenceVariant, SignalChance};
use crate::task::{Binary, Digest, Payload};

/// After this many failed builds, the reference itself is at fault.
const MOST_TRIES: usize = 4;

#[derive(Default)]
pub struct Reference {
    id: Digest,
    is_fixed: bool,
    /// The last one is being built, or was built last.
    tried: Vec<ReferenceVariant>,
    /// The build whose reference count includes this reference. None after a failure.
    pub build: Option<Digest>,
    binary: Option<Binary>,
    /// The last failure was a signal, so the same variant is built again.
    was_interrupted: bool,
    error: String,
}

impl Reference {
    pub fn built(&self) -> Option<(&Binary, &Payload)> {
        self.binary.as_ref().zip(self.tried.last().map(|variant| &variant.label))
    }
}

impl Supervisor {
    /// Returns the reference's index. Its build starts if it is new, or if the variant was asked for.
    pub(super) fn require_reference(&mut self, plan: ReferencePlan, was_asked_for: bool) -> usize {
        let known = self.references.iter().position(|reference| reference.id == plan.id);
        let at = known.unwrap_or_else(|| {
            self.references.push(Reference {
                id: plan.id,
                is_fixed: plan.is_fixed,
                ..Reference::default()
            });
            self.references.len() - 1
        });
        if let Some(variant) = plan.variant.filter(|_| known.is_none() || was_asked_for)
            && self.references[at].build.is_none()
            && self.references[at].tried.iter().all(|tried| tried.label != variant.label)
        {
            self.build_reference(at, variant);
        }
        at
    }

    fn build_reference(&mut self, at: usize, variant: ReferenceVariant) {
        let reference = &mut self.references[at];
        reference.was_interrupted = false;
        reference.tried.push(variant.clone());
        match variant.build {
            Ok(build) => {
                reference.build = Some(build.key);
                if let Some(product) = self.builds.request(build, Waiter::Reference(at)) {
                    self.reference_built(at, product);
                }
            }
            Err(error) => reference.error = error,
        }
    }

    pub(super) fn reference_built(&mut self, at: usize, product: Product) {
        let reference = &mut self.references[at];
        match product {
            Ok(binary) => {
                reference.binary = Some(binary);
                let waiting = self.tasks_in_order(|state| state.awaits_reference(at));
                waiting.into_iter().for_each(|id| self.proceed(id));
            }
            Err(failure) => {
                reference.was_interrupted =
                    failure.1 == SignalChance::Strong && reference.error.is_empty();
                reference.error = failure.0.message.unwrap_or_default();
                if let Some(key) = reference.build.take() {
                    self.builds.release(key, Waiter::Reference(at));
                }
            }
        }
    }

    pub(super) fn retry_references(&mut self) {
        for at in 0..self.references.len() {
            while self.references[at].build.is_none() && !self.draining && self.retry_reference(at)
            {
            }
        }
    }

    /// Handles a failed reference that tasks wait for. Returns whether it requested a build.
    fn retry_reference(&mut self, at: usize) -> bool {
        let waiting = self.tasks_in_order(|state| state.awaits_reference(at));
        // The planner's next answer may bring a variant.
        if waiting.is_empty() || self.tasks.values().any(|state| state.stage == Stage::Planning) {
            return false;
        }
        let reference = &self.references[at];
        if reference.tried.len() < MOST_TRIES {
            let repeats = reference.is_fixed || reference.was_interrupted;
            if let Some(variant) = reference.tried.last().filter(|_| repeats).cloned() {
                self.build_reference(at, variant);
                return true;
            }
            let untried = waiting.iter().find(|id| !self.tasks[*id].own_reference);
            if let Some(state) = untried.and_then(|id| self.tasks.get_mut(id)) {
                state.own_reference = true;
                let id = state.task.id;
                self.plan(id);
                return false;
            }
            if self.tasks.values().any(|it| it.reference == Some(at) && it.stage == Stage::Building)
            {
                return false;
            }
        }
        let error = &reference.error;
        let message = match reference.is_fixed {
            true => ToDriver::Unable(format!(
                "the configuration that others are compared with does not compile here:\n{error}"
            )),
            false => ToDriver::BadSpec(format!(
                "the kernel compiles, but the reference that `verify` names does not:\n{error}"
            )),
        };
        self.give_up(message);
        false
    }
}

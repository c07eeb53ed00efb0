//! Gets what a configuration's outputs should hold, from the spec or from the reference.

use super::Runner;
use crate::backend::run::buffers::{Places, Use, bytes_of};
use crate::backend::run::fill::Origin;
use crate::backend::run::progress::Progress;
use crate::backend::run::{Device, Fault};
use crate::protocol::child::RunRequest;
use crate::spec::{Argument, ArgumentData, Digest, Expected, LaunchPlan, Point};

impl<D: Device> Runner<D> {
    /// The buffers that hold what the outputs should. The reference runs if its answer to these
    /// arguments is not kept.
    pub(super) fn expectations(
        &mut self,
        request: &RunRequest,
        point: Point,
        plan: &LaunchPlan,
        progress: &mut Progress,
    ) -> Result<Places, Fault> {
        let mut question = None;
        let mut reference_outputs = None;
        let mut places = Vec::with_capacity(plan.arguments.len());
        for (position, argument) in plan.arguments.iter().enumerate() {
            places.push(match expectation_of(argument) {
                None => None,
                Some((_, Expected::Given(fill))) => {
                    let origin = Origin { setup: &self.setup, point };
                    let making = &mut || progress.set_preparing(true);
                    Some(self.buffers.original(&mut self.device, origin, argument, fill, making)?)
                }
                Some((bytes, Expected::Reference)) => {
                    let question = question.get_or_insert_with(|| {
                        let binary = request.reference.as_ref().map(|(binary, _)| binary.digest);
                        Digest::of(&(binary, point.size, &plan.arguments))
                    });
                    let answer = Use::Answer(position, *question);
                    let kept = self.buffers.find(&answer, bytes);
                    if kept.is_none() && reference_outputs.is_none() {
                        reference_outputs = Some(self.run_reference(request, point, progress)?);
                    }
                    let fresh =
                        reference_outputs.as_ref().and_then(|places| *places.get(position)?);
                    match (kept, fresh) {
                        (None, Some(fresh)) => {
                            Some(self.buffers.keep_copy(&mut self.device, fresh, answer)?)
                        }
                        _ => kept,
                    }
                }
            });
        }
        Ok(places)
    }

    fn run_reference(
        &mut self,
        request: &RunRequest,
        point: Point,
        progress: &mut Progress,
    ) -> Result<Places, Fault> {
        progress.set_preparing(true);
        let Some((binary, config)) = &request.reference else {
            return Err(Fault::Unable("the reference kernel has not been built".into()));
        };
        let plan = self.setup.spec.reference_plan(Point { config, ..point }, point);
        let plan = plan.map_err(|error| Fault::BadSpec(error.to_string()))?;
        let places = self.restore(point, &plan, progress)?;
        let loaded = self.programs.load(&mut self.device, binary);
        let ran = loaded.and_then(|loaded| self.launch_once(&loaded.program, &plan, &places));
        let failed = |why| format!("the reference kernel failed: {why}");
        match ran {
            // Under MPS the fault may be a neighbour's, which the agent finds out.
            Err(Fault::Crash(why)) if self.facts.under_mps => Err(Fault::Crash(failed(why))),
            Err(Fault::Crash(why) | Fault::Launch(why) | Fault::BadSpec(why)) => {
                Err(Fault::BadSpec(failed(why)))
            }
            Err(other) => Err(other),
            Ok(_) => match self.find_overrun(&plan, &places)? {
                Some(name) => Err(Fault::BadSpec(failed(format!(
                    "it wrote outside the buffer `{name}`; check its bounds and the buffer's size"
                )))),
                None => Ok(places),
            },
        }
    }
}

/// The size of an argument that is checked, and what it must hold.
fn expectation_of(argument: &Argument) -> Option<(usize, &Expected)> {
    match &argument.data {
        ArgumentData::Buffer { expected: Some(expected), .. } => {
            Some((bytes_of(argument)?, expected))
        }
        _ => None,
    }
}

//! Asks the planner what each task needs built.

use std::mem;

use super::admission::Stage;
use super::builds::Waiter;
use super::{Action, ChildExit, ChildId, Role, Supervisor};
use crate::protocol::ToDriver;
use crate::protocol::child::{DeviceFacts, Plan, PlanRequest, ToChild};
use crate::task::{Binary, TaskId};

/// The node gives up after this many planners in a row have died without answering.
const MOST_DEATHS: u32 = 3;

#[derive(Default)]
pub struct PlannerState {
    pub child: Option<ChildId>,
    is_ending: bool,
    /// The tasks for the next request.
    unsent: Vec<TaskId>,
    deaths: u32,
}

impl Supervisor {
    pub(super) fn plan(&mut self, id: TaskId) {
        if self.workers.planner.is_none() {
            return self.proceed(id);
        }
        let lacks_facts = self.workers.plans_need_facts && self.facts_for(id).is_none();
        let Some(state) = self.tasks.get_mut(&id) else { return };
        if lacks_facts && state.first_slot.is_some() {
            return self.enqueue(id, Stage::AwaitingFacts);
        }
        state.stage = Stage::Planning;
        self.planner.unsent.push(id);
    }

    fn facts_for(&self, id: TaskId) -> Option<&DeviceFacts> {
        let state = self.tasks.get(&id).filter(|_| self.workers.plans_need_facts)?;
        let slot = state.first_slot?;
        let whole = self.takes_whole(slot, state.task.needs.isolation);
        self.facts.get(&(self.runners[slot].class, whole))
    }

    /// Sends all new tasks in one message.
    pub(super) fn request_plans(&mut self) {
        let requests = mem::take(&mut self.planner.unsent).into_iter().filter_map(|task| {
            let state = self.tasks.get(&task)?;
            Some(PlanRequest {
                task,
                payload: state.task.payload.clone(),
                target: state.first_slot.map(|it| self.allocator.layout.slots[it].target.clone()),
                facts: self.facts_for(task).cloned(),
                received: state.received.as_ref().map(|(path, _)| path.clone()),
                own_reference: state.own_reference,
            })
        });
        let requests: Vec<_> = requests.collect();
        if !requests.is_empty() {
            let child = self.planner.child.unwrap_or_else(|| self.start_child(Role::Planner));
            self.planner.child = Some(child);
            self.actions.push(Action::Tell(child, ToChild::Plan(requests)));
        }
    }

    pub(super) fn apply_plans(&mut self, plans: Vec<(TaskId, Result<Plan, String>)>) {
        self.planner.deaths = 0;
        for (id, plan) in plans {
            match plan {
                Ok(plan) => self.apply_plan(id, plan),
                Err(message) => self.refuse(id, message),
            }
        }
    }

    fn apply_plan(&mut self, id: TaskId, mut plan: Plan) {
        let Some(own_reference) = self.tasks.get(&id).map(|state| state.own_reference) else {
            return;
        };
        let reference = plan.reference.take().map(|it| self.require_reference(it, own_reference));
        let Some(state) = self.tasks.get_mut(&id) else { return };
        match (state.received.take(), plan.received) {
            (Some((path, bytes)), Some(digest)) => {
                let binary = state.binary.insert(Binary { path, digest });
                state.build = Some(self.builds.adopt(binary.clone(), bytes));
            }
            (unusable, _) => self.actions.extend(unusable.map(|(path, _)| Action::Delete(path))),
        }
        let build = plan.build.take().filter(|_| state.binary.is_none());
        (state.plan, state.reference, state.stage) = (plan, reference, Stage::Building);
        let Some(build) = build else { return self.proceed(id) };
        state.build = Some(build.key);
        if let Some(product) = self.builds.request(build, Waiter::Task(id)) {
            self.task_built(id, product);
        }
    }

    pub(super) fn end_planner(&mut self) {
        if let Some(child) = self.planner.child.filter(|_| !self.planner.is_ending) {
            self.planner.is_ending = true;
            self.actions.push(Action::End { child, patiently: true });
        }
    }

    pub(super) fn planner_exited(&mut self, child: ChildId, exit: &ChildExit) {
        if self.planner.child.take_if(|planner| *planner == child).is_none() {
            return;
        }
        self.planner.unsent = self.tasks_in_order(|state| state.stage == Stage::Planning);
        self.planner.deaths += 1;
        if self.planner.deaths >= MOST_DEATHS {
            self.give_up(ToDriver::Unable(exit.describe("the process that plans builds")));
        }
    }
}

//! What must hold after every step of every test.

use super::*;

pub fn check(rig: &Rig) {
    every_task_is_in_one_place(rig);
    isolation_is_kept(rig);
    let supervisor = &rig.supervisor;
    let references = supervisor.references.iter().filter(|reference| reference.build.is_some());
    let users = supervisor.tasks.values().filter(|held| held.build.is_some());
    assert_eq!(supervisor.builds.uses() as usize, references.count() + users.count());

    let seated = supervisor.seats.iter().filter_map(|seat| Some(seat.child.as_ref()?.id));
    let known: BTreeSet<_> =
        supervisor.lanes.iter().filter_map(|it| it.child).chain(seated).collect();
    assert!(known.iter().eq(rig.children.keys()), "a child is forgotten or imagined");
    assert!(supervisor.next_deadline().is_none_or(|time| time > rig.now), "it would spin");
}

fn every_task_is_in_one_place(rig: &Rig) {
    let supervisor = &rig.supervisor;
    let sorted = |mut tasks: Vec<TaskId>| {
        tasks.sort_unstable();
        tasks
    };
    let at_stage =
        |stages: &[Stage]| sorted(supervisor.tasks_in_order(|it| stages.contains(&it.stage)));
    let seated = supervisor.seats.iter().flat_map(|seat| seat.running.iter().copied());
    assert_eq!(sorted(seated.collect()), at_stage(&[Stage::Running]));
    let queued = sorted(supervisor.queue.tasks().collect());
    assert_eq!(queued, at_stage(&[Stage::Queued, Stage::AwaitingFacts]));
    assert!(supervisor.tasks.keys().all(|task| rig.open.contains(task)));
    if supervisor.outbox.is_empty() {
        assert_eq!(supervisor.tasks.len(), rig.open.len(), "a task was lost");
    }
    if supervisor.draining {
        assert!(supervisor.tasks.values().all(|held| held.stage == Stage::Running));
    }
}

fn isolation_is_kept(rig: &Rig) {
    let supervisor = &rig.supervisor;
    for (at, seat) in supervisor.seats.iter().enumerate().filter(|(_, seat)| seat.is_busy()) {
        assert!(seat.child.is_some() && (at < supervisor.allowed || seat.device.is_none()));
        assert!(seat.running.iter().all(|task| {
            seat.device.is_none() || supervisor.need(&supervisor.tasks[task]).admits(at)
        }));
        for slot in seat.claims.iter().flat_map(|&device| &supervisor.devices[device].slots) {
            assert_eq!(supervisor.seats[*slot].running.len(), usize::from(*slot == at));
        }
        if seat.needs_quiet {
            assert!(rig.busy_compilers().iter().all(|compiler| rig.children[compiler].is_paused));
        }
    }
}

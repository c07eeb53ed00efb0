//! Crashes, hangs, faults under MPS and signals.

use super::*;

const SEGV: Exit = Exit::Signal(libc::SIGSEGV);
const TERM: Exit = Exit::Signal(libc::SIGTERM);

fn running_trials(layout: Layout, count: u64) -> Rig {
    let mut rig = Rig::of_kernels(layout);
    rig.assign((0..count).map(trial));
    rig.compile();
    rig
}

fn failed_job(poisoned: bool) -> WorkResult {
    let result = WorkResult::new(Measurement::new(Outcome::Failed));
    WorkResult { poisoned, signal_chance: SignalChance::Slight, ..result }
}

#[test]
fn tiny_trials_are_sent_ahead_and_only_the_one_that_crashes_is_blamed() {
    let mut rig = running_trials(layout(1, 1, Sharing::Alone), 6);
    rig.pass(0.0001);
    rig.measure(0, 1.0);
    assert_eq!(rig.running().len(), 5);
    let faulty = rig.children[&rig.runner_of(1)].numbers()[0];
    for _ in 0..2 {
        assert!(rig.open.contains(&TaskId(faulty)), "its first worker had run another");
        rig.die(rig.runner_of(faulty), SEGV);
        rig.open_devices();
    }
    let message = rig.report(faulty).measurement.message.unwrap();
    assert!(message.contains("SIGSEGV") && message.ends_with("last"), "{message}");
    assert_eq!((rig.reports.len(), rig.running().len()), (2, 4));
}

#[test]
fn a_hang_is_timed_from_the_last_sign_of_life_and_not_across_a_suspension() {
    let mut rig = running_trials(layout(1, 1, Sharing::Alone), 2);
    let worker = rig.runner_of(0);
    rig.answer(0, FromChild::Preparing(true));
    rig.pass(60.0);
    rig.answer(0, FromChild::Preparing(false));
    rig.pass(9.0);
    rig.answer(0, FromChild::Alive);
    rig.now += 3600.0;
    rig.poll();
    rig.pass(9.0);
    assert!(!rig.child(worker).is_ending);
    rig.pass(2.0);
    rig.replace_children();
    assert_eq!((rig.outcome(0), rig.running()), (Outcome::TimedOut, vec![1]));
}

#[test]
fn a_reference_that_crashes_is_the_specs_fault() {
    let mut rig = running_trials(layout(1, 1, Sharing::Alone), 3);
    for _ in 0..2 {
        rig.answer(0, FromChild::Preparing(true));
        rig.die(rig.runner_of(0), SEGV);
        rig.open_devices();
    }
    assert!(matches!(&rig.messages[..], [ToDriver::BadSpec(why)] if why.contains("SIGSEGV")));
    assert!(rig.reports.is_empty());
}

#[test]
fn a_compiler_that_hangs_or_crashes_twice_fails_its_task_and_is_replaced() {
    let mut rig = Rig::of_kernels(layout(1, 1, Sharing::Alone)).with_compilers(1);
    rig.assign((0..3).map(trial));
    rig.pass(61.0);
    rig.replace_children();
    rig.die(rig.busy_compilers()[0], SEGV);
    rig.die(rig.busy_compilers()[0], SEGV);
    rig.compile();
    assert_eq!([rig.outcome(0), rig.outcome(1)], [Outcome::TimedOut, Outcome::CompileFailed]);
    assert_eq!(rig.running(), [2]);
}

#[test]
fn a_slot_whose_workers_do_not_attach_is_lost_after_the_server_was_restarted() {
    let mut rig = Rig::new(kernels(), layout(1, 1, MPS));
    rig.assign([trial(0)]);
    rig.compile();
    let mut restarts = 0;
    while let Some(&worker) = rig.find(|child| !child.is_ready).first() {
        rig.event(Event::Child(worker, FromChild::Ready(DeviceFacts::default())));
        rig.die(worker, Exit::Code(0));
        restarts += rig.restarting.len();
        rig.replace_children();
        rig.pass(1.0);
    }
    let [ToDriver::SlotsLost { slots, reason }] = &rig.messages[..] else { panic!() };
    assert!(*slots == [0] && reason.contains("did not attach"));
    assert_eq!((restarts, rig.returned), (1, vec![0]));
}

#[test]
fn after_a_fault_under_mps_each_trial_runs_alone_before_one_is_blamed() {
    let mut rig = running_trials(layout(2, 2, MPS), 4);
    let in_flight_on = |rig: &Rig, gpu: usize| -> Vec<u64> {
        let slots = rig.supervisor.allocator.devices[gpu].slots.iter();
        slots.flat_map(|&slot| &rig.supervisor.runners[slot].running).map(|task| task.0).collect()
    };
    let ([healthy, faulty], far) =
        (in_flight_on(&rig, 0).try_into().unwrap(), in_flight_on(&rig, 1));
    // The neighbour is the first to notice.
    rig.answer(healthy, poisoned());
    rig.replace_children();
    assert!(rig.reports.is_empty() && in_flight_on(&rig, 1) == far);
    assert_eq!(in_flight_on(&rig, 0), [healthy]);
    rig.measure(healthy, 1.0);
    rig.answer(faulty, poisoned());
    assert_eq!(rig.find(|child| child.is_ending).len(), 2, "the idle runner is affected too");
    rig.replace_children();
    assert_eq!([rig.outcome(healthy), rig.outcome(faulty)], [Outcome::Ok, Outcome::Crashed]);
}

#[test]
fn without_mps_a_fault_is_blamed_at_once_and_the_neighbour_runs_on() {
    let mut rig = running_trials(layout(1, 2, Sharing::TimeSliced { slots: 2 }), 2);
    let neighbour = rig.runner_of(1);
    rig.answer(0, poisoned());
    rig.replace_children();
    assert_eq!((rig.outcome(0), rig.runner_of(1)), (Outcome::Crashed, neighbour));
}

#[test]
fn a_job_that_merely_fails_under_mps_disturbs_nobody_but_a_fault_restarts_the_server() {
    let mut rig = Rig::of_jobs(layout(1, 2, MPS));
    rig.assign((0..3).map(|number| job(number, 1)));
    rig.answer(0, failed_job(false));
    assert_eq!((rig.outcome(0), rig.running()), (Outcome::Failed, vec![1, 2]));

    rig.answer(1, failed_job(true));
    for runner in rig.find(|child| child.is_ending) {
        assert!(rig.restarting.is_empty(), "it still has clients");
        rig.die(runner, Exit::Code(0));
    }
    assert!(rig.restarting == [0] && rig.running().is_empty());
    rig.replace_children();
    assert_eq!(rig.running(), [1]);
    rig.finish_job(1);
    rig.answer(2, failed_job(true));
    rig.replace_children();
    assert_eq!([rig.outcome(1), rig.outcome(2)], [Outcome::Ok, Outcome::Failed]);
}

#[test]
fn a_worker_that_dies_of_term_is_blamed_only_if_the_agent_does_not_get_it_too() {
    for is_from_slurm in [true, false] {
        let mut rig = running_trials(layout(1, 1, Sharing::Alone), 1);
        rig.die(rig.runner_of(0), TERM);
        rig.pass(0.5);
        if is_from_slurm {
            rig.event(Event::Signal(Notice::Terminate));
            assert!(rig.returned == [0] && rig.supervisor.has_left());
        } else {
            assert_eq!(rig.outcome(0), Outcome::Crashed);
        }
    }
}

#[test]
fn term_gives_trials_two_seconds_however_often_it_comes() {
    let mut rig = running_trials(layout(2, 1, Sharing::Alone), 4);
    let [quick, _] = rig.running()[..] else { panic!() };
    for _ in 0..2 {
        rig.event(Event::Signal(Notice::Terminate));
        rig.pass(0.9);
    }
    rig.measure(quick, 1.0);
    assert!(rig.returned.len() == 2 && !rig.supervisor.has_left());
    rig.pass(0.3);
    rig.replace_children();
    assert!(rig.supervisor.has_left() && rig.messages == [ToDriver::Leaving]);
    assert_eq!((rig.reports.len(), rig.returned.len()), (1, 3));
}

#[test]
fn usr1_lets_running_jobs_end_as_they_will() {
    let mut rig = Rig::of_jobs(layout(1, 1, Sharing::Alone));
    rig.assign([job(0, 1), job(1, 1)]);
    rig.event(Event::Signal(Notice::EndIsNear));
    rig.assign([job(2, 1)]);
    rig.pass(3600.0);
    rig.answer(0, failed_job(false));
    assert_eq!((rig.outcome(0), rig.returned.clone()), (Outcome::Failed, vec![1, 2]));
    assert!(rig.supervisor.has_left());
}

#[test]
fn a_planner_that_dies_is_replaced_and_the_node_gives_up_if_it_keeps_dying() {
    let mut rig = Rig::of_kernels(layout(1, 1, Sharing::Alone));
    let kill_planner = |rig: &mut Rig| rig.die(rig.find(|it| it.role == Role::Planner)[0], SEGV);
    rig.planner_is_stuck = true;
    rig.assign([trial(0)]);
    rig.planner_is_stuck = false;
    kill_planner(&mut rig);
    rig.compile();
    assert_eq!(rig.running(), [0]);

    rig.planner_is_stuck = true;
    rig.assign([trial(1)]);
    (0..3).for_each(|_| kill_planner(&mut rig));
    assert!(matches!(&rig.messages[..], [ToDriver::Unable(why)] if why.contains("SIGSEGV")));
    assert_eq!(rig.returned, [1]);
}

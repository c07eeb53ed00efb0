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

fn poisoned() -> FromWorker {
    measured(Measurement::failure(Outcome::Crashed, "illegal address"), true)
}

fn failed_job(server_faulted: bool) -> Done {
    Done { server_faulted, ..Done::new(Measurement::new(Outcome::Failed)) }
}

#[test]
fn tiny_trials_are_sent_ahead_and_only_the_one_that_crashes_is_blamed() {
    let mut rig = running_trials(layout(1, 1, Sharing::Alone), 6);
    rig.pass(0.0001);
    rig.measure(0, 1.0);
    assert_eq!(rig.running().len(), 5);
    let culprit = rig.children[&rig.runner_of(1)].inbox[0].number().unwrap();
    for _ in 0..2 {
        assert!(rig.open.contains(&TaskId(culprit)), "its first worker had run another");
        rig.die(rig.runner_of(culprit), SEGV);
        rig.open_devices();
    }
    let message = rig.report(culprit).measurement.message.unwrap();
    assert!(message.contains("SIGSEGV") && message.ends_with("last"), "{message}");
    assert_eq!((rig.reports.len(), rig.running().len()), (2, 4));
}

#[test]
fn a_hang_is_timed_from_the_last_sign_of_life_and_not_across_a_suspension() {
    let mut rig = running_trials(layout(1, 1, Sharing::Alone), 2);
    let worker = rig.runner_of(0);
    rig.answer(0, FromWorker::Preparing(true));
    rig.pass(60.0);
    rig.answer(0, FromWorker::Preparing(false));
    rig.pass(9.0);
    rig.answer(0, FromWorker::Alive);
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
        rig.answer(0, FromWorker::Preparing(true));
        rig.die(rig.runner_of(0), SEGV);
        rig.open_devices();
    }
    assert!(matches!(&rig.messages[..], [ToDriver::BadSpec(why)] if why.contains("SIGSEGV")));
    assert!(rig.reports.is_empty());
}

#[test]
fn a_compiler_that_hangs_or_crashes_twice_fails_its_task_and_is_replaced() {
    let mut rig = Rig::of_kernels(Layout { compilers: 1, ..layout(1, 1, Sharing::Alone) });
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
    let mut rig = Rig::new(kernels(&format!("{SPEC}{ARGUMENTS}")), layout(1, 1, MPS));
    rig.assign([trial(0)]);
    rig.compile();
    let mut restarts = 0;
    while let Some(&worker) = rig.find(|child| !child.is_ready).first() {
        rig.event(Event::Worker(worker, FromWorker::Ready(DeviceFacts::default())));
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
        let seats = rig.supervisor.seats.iter().filter(|seat| seat.device == Some(gpu));
        seats.flat_map(|seat| &seat.running).map(|task| task.0).collect()
    };
    let ([innocent, culprit], far) =
        (in_flight_on(&rig, 0).try_into().unwrap(), in_flight_on(&rig, 1));
    // The neighbour is the first to notice.
    rig.answer(innocent, poisoned());
    rig.replace_children();
    assert!(rig.reports.is_empty() && in_flight_on(&rig, 1) == far);
    assert_eq!(in_flight_on(&rig, 0), [innocent]);
    rig.measure(innocent, 1.0);
    rig.answer(culprit, poisoned());
    assert_eq!(rig.find(|child| child.is_ending).len(), 2, "the idle worker is spoilt too");
    rig.replace_children();
    assert_eq!([rig.outcome(innocent), rig.outcome(culprit)], [Outcome::Ok, Outcome::Crashed]);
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
    let mut rig = Rig::new(Subject::Jobs, layout(1, 2, MPS));
    rig.assign((0..3).map(|number| job(number, 1)));
    rig.end_job(0, failed_job(false));
    assert_eq!((rig.outcome(0), rig.running()), (Outcome::Failed, vec![1, 2]));

    rig.end_job(1, failed_job(true));
    for program_runner in rig.find(|child| child.is_ending) {
        assert!(rig.restarting.is_empty(), "it still has clients");
        rig.die(program_runner, Exit::Code(0));
    }
    assert!(rig.restarting == [0] && rig.running().is_empty());
    rig.replace_children();
    assert_eq!(rig.running(), [1]);
    rig.finish_job(1);
    rig.end_job(2, failed_job(true));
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
    let mut rig = Rig::new(Subject::Jobs, layout(1, 1, Sharing::Alone));
    rig.assign([job(0, 1), job(1, 1)]);
    rig.event(Event::Signal(Notice::EndIsNear));
    rig.assign([job(2, 1)]);
    rig.pass(3600.0);
    rig.end_job(0, failed_job(false));
    assert_eq!((rig.outcome(0), rig.returned.clone()), (Outcome::Failed, vec![1, 2]));
    assert!(rig.supervisor.has_left());
}

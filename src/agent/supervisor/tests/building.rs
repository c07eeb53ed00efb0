//! Compiling and references.

use super::*;
use crate::agent::supervisor::builds::KEPT_BYTES;

fn is_reference(request: &BuildRequest) -> bool {
    request.recipe.kernels == ["right"]
}

fn x_of(request: &BuildRequest) -> &str {
    &request.recipe.defines.iter().find(|(name, _)| name == "x").unwrap().1
}

fn verified() -> Rig {
    let subject = kernels(&format!("{SPEC}{ARGUMENTS}{VERIFY}"));
    let mut rig = Rig::new(subject, layout(1, 1, Sharing::Alone));
    rig.open_devices();
    rig
}

fn request_of(rig: &Rig, number: u64) -> &RunRequest {
    match rig.children[&rig.runner_of(number)].inbox.front() {
        Some(Request::Run(request)) => request,
        _ => panic!("{number} is not a trial"),
    }
}

#[test]
fn compilers_run_ahead_of_the_gpu() {
    let mut rig = Rig::of_kernels(layout(1, 1, Sharing::Alone));
    rig.assign((0..6).map(trial));
    assert_eq!(rig.busy_compilers().len(), 2);
    rig.compile();
    assert_eq!((rig.builds.len(), rig.running()), (6, vec![0]));
    assert_eq!(rig.started.iter().filter(|post| **post == WorkerKind::Compiler).count(), 2);
}

#[test]
fn a_build_that_is_killed_for_memory_is_repeated_with_fewer_compilers_and_fails_only_alone() {
    let mut rig = Rig::of_kernels(Layout { compilers: 4, ..layout(1, 1, Sharing::Alone) });
    let kill_all = |rig: &mut Rig| {
        let busy = rig.busy_compilers();
        for &compiler in &busy {
            rig.event(Event::KilledForMemory(compiler));
            rig.die(compiler, Exit::OutOfMemory);
        }
        busy.len()
    };
    rig.assign((0..6).map(trial));
    assert_eq!([kill_all(&mut rig), kill_all(&mut rig)], [4, 2]);
    assert!(rig.reports.is_empty());

    // Like any build whose compiler dies, it gets a second try in a new one.
    assert_eq!([kill_all(&mut rig), kill_all(&mut rig)], [1, 1]);
    assert_eq!(rig.busy_compilers().len(), 4);
    rig.pass(3.0);
    let [report] = &rig.reports[..] else { panic!("{:?}", rig.reports) };
    assert!(report.measurement.message.as_ref().unwrap().contains("for lack of memory"));
    assert!(!report.measurement.is_lasting);
}

#[test]
fn the_best_time_is_fresher_than_the_drivers() {
    let mut rig = Rig::of_kernels(layout(1, 1, Sharing::Alone));
    rig.assign((0..2).map(trial));
    rig.compile();
    rig.measure(0, 2.5);
    let expected = Effort::Screen { may_cut_short: true, best_time: Some(2.5) };
    assert_eq!(request_of(&rig, 1).trial.effort, expected);
}

#[test]
fn the_reference_is_built_first_and_falls_back_to_a_configuration_that_compiles() {
    let mut rig = verified();
    rig.assign([trial(0), trial(5)]);
    assert!(is_reference(&rig.builds[0]) && x_of(&rig.builds[0]) == "0");
    rig.compile_if(|request| x_of(request) != "0");
    assert_eq!(request_of(&rig, 5).reference.as_ref().unwrap().1, Config::from_iter([5, 0]));
    assert_eq!(rig.outcome(0), Outcome::CompileFailed);
    assert_eq!(rig.messages, []);
}

#[test]
fn a_reference_that_never_compiles_is_a_bad_spec_however_small_the_space() {
    for count in [1, 30] {
        let mut rig = verified();
        rig.assign((0..count).map(trial));
        rig.compile_if(|request| !is_reference(request));
        assert!(matches!(&rig.messages[..], [ToDriver::BadSpec(why)] if why.contains("error: no")));
        assert!(rig.builds.iter().filter(|request| is_reference(request)).count() <= 4);
        assert!(rig.reports.is_empty() && rig.open.is_empty());
    }
}

#[test]
fn where_nothing_compiles_the_candidates_are_blamed_and_not_the_reference() {
    let mut rig = verified();
    rig.assign((0..5).map(trial));
    rig.compile_if(|_| false);
    assert!((0..5).all(|number| rig.outcome(number) == Outcome::CompileFailed));
    assert_eq!(rig.messages, []);
}

#[test]
fn filling_the_cache_builds_the_reference_too_but_building_for_another_node_does_not() {
    for (ship, builds) in [(false, 2), (true, 1)] {
        let mut rig = verified();
        let Work::Trial(inner) = trial(3).work else { unreachable!() };
        let target = Target("other".into());
        let work = Work::Build { trial: inner, target: target.clone(), sm_count: None, ship };
        rig.assign([Task { work, ..trial(3) }]);
        rig.compile();
        assert_eq!((rig.outcome(3), rig.report(3).slot), (Outcome::Ok, None));
        assert_eq!(rig.builds.iter().filter(|request| request.target == target).count(), builds);
    }
}

#[test]
fn a_delivered_binary_is_run_without_compiling() {
    let mut rig = Rig::of_kernels(layout(1, 1, Sharing::Alone));
    let binary = Binary { path: "/builds/shipped".into(), digest: Digest::of_bytes(b"") };
    rig.open.insert(TaskId(4));
    rig.event(Event::Delivered(Box::new(trial(4)), binary.clone(), 10));
    assert!(rig.builds.is_empty() && request_of(&rig, 4).binary == binary);
}

#[test]
fn binaries_are_deleted_oldest_first_and_never_while_wanted() {
    let mut rig = Rig::of_kernels(layout(1, 1, Sharing::Alone));
    rig.assign((0..4).map(trial));
    while let Some(&compiler) = rig.busy_compilers().first() {
        rig.answer_build(compiler, true, KEPT_BYTES / 2);
    }
    assert!(rig.deleted.is_empty());
    for _ in 0..3 {
        rig.pass(1.0);
        rig.measure(rig.running()[0], 1.0);
    }
    assert_eq!(rig.deleted, [rig.builds[0].destination.clone()]);
}

#[test]
fn host_kernels_pause_the_compilers_whose_timeouts_then_stand_still() {
    let mut rig = Rig::of_kernels(layout(0, 1, Sharing::Alone));
    rig.assign((0..3).map(trial));
    let [first, slow] = rig.busy_compilers()[..] else { panic!() };
    rig.pass(55.0);
    rig.answer_build(first, true, 1);
    assert!(rig.child(slow).is_paused && rig.builds.len() == 2);
    rig.pass(9.0);
    rig.measure(0, 1.0);
    rig.pass(4.0);
    assert!(!rig.child(slow).is_paused && rig.builds.len() == 3);
    rig.answer_build(slow, true, 1);
    rig.measure(1, 1.0);
    assert_eq!(rig.report(1).timeline.compile.unwrap().seconds, 59.0);
}

#[test]
fn a_spec_that_uses_sm_count_is_built_once_the_right_worker_has_told_it() {
    let yaml = SPEC.replace("k.c", "k.cu")
        + "problem_size: 4\narguments: [{name: out, type: f32, size: 100 // (x + 66 - sm_count) ** 2}]\n";
    let mut rig = Rig::new(kernels(&yaml), layout(1, 2, MPS));
    rig.assign([trial(0), trial(1)]);
    assert!(rig.builds.is_empty());
    rig.open_devices();
    rig.compile();
    let report = rig.report(0).measurement;
    assert_eq!(report.outcome, Outcome::LaunchFailed);
    assert!(report.message.unwrap().contains("zero"));
    rig.measure(1, 1.0);

    rig.assign([careful(65, Isolation::WholeDevice)]);
    assert!(rig.busy_compilers().is_empty());
    rig.replace_children();
    rig.compile();
    assert_eq!(rig.supervisor.tasks[&TaskId(65)].sm_count, Some(132));
    assert_eq!(rig.running(), [65]);
}

#[test]
fn only_what_has_not_begun_is_recalled() {
    let mut rig = Rig::of_kernels(layout(1, 1, Sharing::Alone));
    rig.assign((0..5).map(trial));
    rig.answer_build(rig.busy_compilers()[0], true, 1);
    rig.event(Event::Recall((0..9).map(TaskId).collect()));
    assert_eq!(rig.returned, [3, 4]);
    rig.compile();
    assert_eq!(rig.builds.len(), 3);
}

//! Borrowed measurements, and claims to the driver.

use super::*;

fn claimed(number: u64) -> Task {
    Task { placement: Placement { must_claim: true, ..Placement::default() }, ..trial(number) }
}

#[test]
fn duplicates_share_one_build_and_one_measurement_but_a_careful_trial_does_not() {
    let mut rig = Rig::of_kernels(layout(2, 1, Sharing::Alone));
    rig.assign([trial(7), trial(107)]);
    rig.compile();
    assert_eq!((rig.builds.len(), rig.running()), (1, vec![7]));
    rig.measure(7, 3.0);
    let (first, duplicate) = (rig.report(7), rig.report(107));
    assert!(duplicate.borrowed && !first.borrowed && duplicate.timeline == Default::default());
    assert_eq!(
        (duplicate.measurement, duplicate.fingerprint),
        (first.measurement, first.fingerprint)
    );

    rig.assign([careful(207, Isolation::Shared)]);
    assert_eq!((rig.builds.len(), rig.running()), (1, vec![207]));
}

#[test]
fn a_verdict_is_not_lent_to_a_trial_that_is_kept_off_its_slot_nor_a_failed_launch_to_any() {
    let mut rig = Rig::of_kernels(layout(2, 1, Sharing::Alone));
    rig.assign([trial(1), trial(2), trial(102)]);
    rig.compile();
    rig.answer(1, measured(Measurement::new(Outcome::WrongOutput), false));
    rig.answer(2, measured(Measurement::new(Outcome::LaunchFailed), false));
    assert_eq!(rig.running(), [102]);
    rig.measure(102, 1.0);
    let other = 1 - rig.report(1).slot.unwrap();
    let placement = Placement { slots: vec![other], ..Placement::default() };
    rig.assign([Task { placement, ..trial(101) }]);
    assert_eq!(rig.running(), [101]);
}

#[test]
fn a_claimed_trial_waits_for_its_ruling_and_a_forgotten_one_gets_no_answer() {
    let mut rig = Rig::of_kernels(layout(2, 1, Sharing::Alone));
    rig.assign([claimed(7), claimed(107), claimed(8)]);
    rig.compile();
    assert!(rig.running().is_empty());
    let [first, duplicate, other] = rig.claims.clone().try_into().unwrap();
    assert!(first.fingerprint == duplicate.fingerprint && first.fingerprint != other.fingerprint);
    assert!(first.timeline.compile.is_some());
    rig.rule(|number| number == 7);
    assert_eq!(rig.running(), [7]);
    rig.measure(7, 3.0);
    assert_eq!(rig.report(7).fingerprint, Some(first.fingerprint));
    assert!(rig.reports.len() == 1 && rig.returned.is_empty() && rig.open.is_empty());
}

#[test]
fn what_the_driver_cannot_reuse_is_still_shared_on_the_node() {
    let mut rig = Rig::of_kernels(layout(1, 1, Sharing::Alone));
    rig.assign([claimed(7), claimed(107)]);
    rig.compile();
    rig.rule(|_| true);
    rig.answer(7, measured(Measurement::new(Outcome::WrongOutput), false));
    assert!(rig.report(107).borrowed && rig.outcome(107) == Outcome::WrongOutput);
}

#[test]
fn a_gpu_lends_nothing_while_it_is_doubted() {
    let mut rig = Rig::of_kernels(layout(2, 1, Sharing::Alone));
    rig.assign([trial(7)]);
    rig.compile();
    rig.measure(7, 3.0);
    let slot = rig.report(7).slot.unwrap();
    rig.event(Event::Doubt(vec![slot, 99]));
    rig.assign([trial(107), trial(207)]);
    rig.measure(107, 2.0);
    assert_eq!((rig.report(207).borrowed, rig.report(207).measurement.time), (true, Some(2.0)));

    rig.event(Event::Doubt(vec![0, 1]));
    rig.event(Event::Doubt(Vec::new()));
    rig.assign([trial(307)]);
    assert!(rig.report(307).borrowed);
}

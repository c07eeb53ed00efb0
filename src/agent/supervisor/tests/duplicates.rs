//! Asking the driver whether a built trial is a duplicate.

use super::*;

fn checked(number: u64) -> Task {
    let mut task = trial(number);
    task.needs.duplicate_check = true;
    task
}

#[test]
fn duplicates_share_one_build_and_have_one_fingerprint() {
    let mut rig = Rig::of_kernels(layout(2, 1, Sharing::Alone));
    rig.assign([trial(7), trial(107)]);
    rig.compile();
    assert_eq!((rig.builds.len(), rig.running()), (1, vec![7, 107]));
    rig.measure(7, 3.0);
    rig.measure(107, 3.0);
    let (first, second) = (rig.report(7), rig.report(107));
    assert!(first.fingerprint.is_some() && first.fingerprint == second.fingerprint);
    assert!(first.timeline.compile.is_some() && second.timeline.compile.is_none());
}

#[test]
fn a_checked_trial_waits_for_the_decision_and_a_forgotten_one_gets_no_report() {
    let mut rig = Rig::of_kernels(layout(2, 1, Sharing::Alone));
    rig.assign([checked(7), checked(107), checked(8)]);
    rig.compile();
    assert!(rig.running().is_empty());
    let [first, duplicate, other] = rig.questions.clone().try_into().unwrap();
    assert!(first.fingerprint == duplicate.fingerprint && first.fingerprint != other.fingerprint);
    assert!(first.timeline.compile.is_some());
    rig.decide(|number| number == 7);
    assert_eq!(rig.running(), [7]);
    rig.measure(7, 3.0);
    assert_eq!(rig.report(7).fingerprint, Some(first.fingerprint));
    assert!(rig.reports.len() == 1 && rig.returned.is_empty() && rig.open.is_empty());
}

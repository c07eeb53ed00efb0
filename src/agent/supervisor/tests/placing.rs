//! Which resources a task gets, and when.

use super::*;

fn resources_of(rig: &Rig, number: u64) -> Resources {
    rig.request_of(number).1.clone().unwrap()
}

fn gpu_of(rig: &Rig, number: u64) -> usize {
    let Resources::Slot(slot) = resources_of(rig, number) else { panic!("{number} has no slot") };
    rig.supervisor.allocator.layout.slots[slot].gpu.unwrap()
}

#[test]
fn jobs_go_to_the_gpu_with_the_fewest() {
    let mut rig = Rig::of_jobs(layout(8, 4, Sharing::TimeSliced { slots: 4 }));
    rig.assign((0..32).map(|number| job(number, 1)));
    assert!((0..32).all(|number| gpu_of(&rig, number) == number as usize % 8));
    [0, 5, 13].into_iter().for_each(|number| rig.finish_job(number));
    rig.assign([job(32, 1)]);
    assert_eq!(gpu_of(&rig, 32), 5);
}

#[test]
fn jobs_that_come_one_by_one_take_the_gpus_in_turn() {
    let mut rig = Rig::of_jobs(layout(3, 1, Sharing::Alone));
    for number in 0..7 {
        rig.assign([job(number, 1)]);
        assert_eq!(gpu_of(&rig, number), number as usize % 3);
        rig.finish_job(number);
    }
}

#[test]
fn a_job_for_several_gpus_is_not_starved_by_later_ones() {
    let mut rig = Rig::of_jobs(layout(2, 2, Sharing::TimeSliced { slots: 2 }));
    rig.assign([job(0, 1), job(1, 1), job(2, 2), job(3, 1), job(4, 0)]);
    assert_eq!(rig.running(), [0, 1, 4]);
    rig.finish_job(0);
    assert_eq!(rig.running(), [1, 4]);
    rig.finish_job(1);
    assert_eq!(
        (rig.running(), resources_of(&rig, 2)),
        (vec![2, 4], Resources::Devices(vec![0, 1]))
    );
    rig.finish_job(2);
    let report = rig.report(2);
    assert_eq!((rig.running(), report.sharing), (vec![3, 4], Sharing::Alone));
    assert_eq!((report.slot, report.other_slots), (Some(0), vec![2, 1, 3]));
}

#[test]
fn a_job_for_more_gpus_than_the_node_has_fails_at_once() {
    let mut rig = Rig::of_jobs(layout(2, 1, Sharing::Alone));
    rig.assign([job(0, 3)]);
    assert!(rig.report(0).measurement.message.unwrap().contains("this node has 2"));
}

#[test]
fn without_a_gpu_all_jobs_share_the_cores() {
    let mut rig = Rig::of_jobs(layout(0, 2, Sharing::Alone));
    rig.assign([job(0, 0), job(1, 1), job(2, 1), job(3, 0)]);
    assert_eq!(rig.running(), [0, 1]);
    rig.finish_job(0);
    assert_eq!((rig.running(), rig.report(0).slot), (vec![1, 2], None));
}

#[test]
fn a_job_with_no_gpu_is_not_pinned_to_a_core_that_a_slot_uses() {
    let core_of = |rig: &Rig, number| match resources_of(rig, number) {
        Resources::Core { core, .. } => core,
        other => panic!("{other:?}"),
    };
    let mut rig = Rig::of_jobs(Layout { spare_cores: vec![7], ..layout(2, 1, Sharing::Alone) });
    rig.assign([job(0, 1), job(1, 1), job(2, 0), job(3, 0)]);
    assert_eq!([core_of(&rig, 2), core_of(&rig, 3)], [Some(7), None]);

    // Without a GPU, it takes the core of an idle slot.
    let mut rig = Rig::of_jobs(layout(0, 2, Sharing::Alone));
    rig.assign([job(0, 1), job(1, 1)]);
    rig.finish_job(0);
    rig.assign([job(2, 0), job(3, 1)]);
    assert_eq!((rig.running(), core_of(&rig, 2)), (vec![1, 2], Some(0)));
}

#[test]
fn only_allowed_slots_are_used_and_retired_ones_return_their_tasks() {
    let mut rig = Rig::without_allowed_slots(Workers::for_programs(), layout(3, 1, Sharing::Alone));
    rig.assign([job(0, 1), job(1, 1), pinned(job(2, 1), 1), job(3, 1)]);
    assert!(rig.running().is_empty());
    rig.tell(ToAgent::Allow(2));
    rig.tell(ToAgent::Retire(vec![1, 99]));
    assert_eq!((rig.running(), rig.returned.clone()), (vec![0, 1], vec![2]));
    rig.finish_job(1);
    assert_eq!(rig.running(), [0]);
}

#[test]
fn finalists_get_the_whole_device_from_one_worker_with_the_compilers_paused() {
    let mut rig = Rig::of_kernels(layout(1, 2, MPS));
    rig.assign((0..2).map(trial));
    rig.compile();
    let rounds = [200, 201, 400].map(|number| careful(number, Isolation::WholeDevice));
    rig.assign(rounds.into_iter().chain([trial(9)]));
    rig.measure(0, 1.0);
    rig.replace_children();
    assert_eq!(rig.running(), [1]);
    rig.measure(1, 1.0);
    for number in [200, 201, 400] {
        assert_eq!(rig.running(), [number]);
        let compiler = rig.busy_compilers()[0];
        assert!(rig.child(compiler).is_paused);
        rig.measure(number, 1.0);
    }
    let is_whole = |role: &&Role| matches!(role, Role::Runner { whole: true, .. });
    assert_eq!(rig.started.iter().filter(is_whole).count(), 1);
    assert_eq!((rig.report(0).sharing, rig.report(400).sharing), (MPS, Sharing::Alone));
}

#[test]
fn a_kernel_keeps_to_the_model_that_it_was_built_for() {
    let mut mixed = layout(2, 1, Sharing::Alone);
    mixed.slots[1].target = Target("other".into());
    let mut rig = Rig::of_kernels(mixed);
    rig.assign([trial(0), trial(1), pinned(trial(100), 1)]);
    rig.compile();
    assert_eq!((rig.running(), rig.builds.len()), (vec![0, 100], 3));
}

#[test]
fn sharing_is_reported_as_it_really_was() {
    let mut rig = Rig::of_jobs(layout(1, 2, MPS));
    rig.assign([job(0, 1), job(1, 1)]);
    rig.answer(0, WorkResult { never_attached: true, ..took(1.0) });
    rig.finish_job(1);
    assert_eq!(rig.report(0).sharing, Sharing::TimeSliced { slots: 2 });
    assert_eq!(rig.report(1).sharing, MPS);
    assert!(matches!(rig.messages[..], [ToDriver::Warning(_)]));

    let mut rig = Rig::new(kernels(), layout(1, 1, Sharing::Alone));
    let worker = rig.find(|_| true)[0];
    rig.child(worker).is_ready = true;
    let captured = DeviceFacts { under_mps: true, ..DeviceFacts::default() };
    rig.event(Event::Child(worker, FromChild::Ready(captured)));
    rig.assign([trial(0)]);
    rig.compile();
    rig.measure(0, 1.0);
    assert_eq!(rig.report(0).sharing, Sharing::SiteMps);
}

//! Identical binaries with identical launches, on different nodes.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng};

use super::*;
use crate::journal::Ending;

fn screening() -> TuningSettings {
    TuningSettings {
        finalists: Some(0),
        calibrate: false,
        longest_first: false,
        ..settings("brute_force", None)
    }
}

fn wrong_output() -> Effect {
    Effect { measurement: Measurement::new(Outcome::WrongOutput), ..takes(0.5, 0.0) }
}

fn measured(story: &Story) -> impl Iterator<Item = &Entry> {
    story.entries(Purpose::Task).filter(|entry| !entry.borrowed)
}

#[test]
fn each_binary_is_measured_once_on_each_model_however_many_nodes_have_it() {
    let world = |asked: Question<'_>| {
        let time = 1.0 + (asked.x % 5) as f64 + asked.agent as f64 / 1000.0;
        duplicate(asked.x % 5, Effect { compile: 0.5, ..takes(1.0, time) })
    };
    let nodes = [vec![node(&["A"], 0); 12], vec![node(&["B"], 0); 4]].concat();
    let story = play(simulation(tuning(100, 1, screening()), policy(16), nodes, world));
    assert_eq!((story.end.tally.evaluated, measured(&story).count()), (200, 10));
    for entry in story.entries(Purpose::Task) {
        let is_source_slot =
            |it: &&Entry| it.class == entry.class && x_of(it) % 5 == x_of(entry) % 5;
        let source_slot = measured(&story).find(is_source_slot).unwrap();
        assert_eq!((entry.time, &entry.node), (source_slot.time, &source_slot.node));
    }
    // Every compile counts once, and on the node that did it.
    let seconds = &story.end.tally.seconds;
    assert!((seconds.compile - 100.0).abs() < 1e-6 && seconds.measure == 10.0, "{seconds:?}");
    let compiled_here = story.entries(Purpose::Task).filter(|it| it.timeline.compile.is_some());
    assert_eq!(story.entries(Purpose::Build).count() + compiled_here.count(), 200);
}

#[test]
fn a_trial_that_waits_for_its_duplicate_holds_no_slot() {
    let world = |asked: Question<'_>| match asked.x {
        0..10 => duplicate(0, takes(50.0, 1.0)),
        x => duplicate(x, takes(1.0, 1.0)),
    };
    let nodes = vec![node(&["A"], 0); 2];
    let story = play(simulation(tuning(59, 1, screening()), policy(2), nodes, world));
    assert_eq!((story.end.tally.seconds.wall.round(), measured(&story).count()), (50.0, 50));
}

#[test]
fn finals_and_calibration_really_measure() {
    let world = |asked: Question<'_>| duplicate(asked.x % 2, takes(0.1, 1.0));
    let task_source = tuning(20, 1, settings("brute_force", None));
    let story = play(simulation(task_source, policy(3), vec![node(&["A"], 0); 3], world));
    assert_eq!(measured(&story).count(), 2);
    for (purpose, count) in [(Purpose::Calibration, 3), (Purpose::Finalist, 4)] {
        let real = story.entries(purpose).filter(|e| !e.borrowed && e.timeline.run.is_some());
        assert_eq!(real.count(), count, "{purpose:?}");
    }
}

#[test]
fn duplicates_survive_the_loss_of_the_agent_that_measures_for_them() {
    for (cut_at, source_slot) in [(5.0, 1), (15.0, 0)] {
        // x=5 keeps the second agent busy, so that it builds the last duplicates after the cut.
        let world = |asked: Question<'_>| match asked.x {
            5 => duplicate(1, takes(100.0, 1.0)),
            _ => duplicate(0, takes(10.0, 1.0)),
        };
        let mut simulation =
            simulation(tuning(9, 1, screening()), policy(2), vec![node(&["A"], 0); 2], world);
        simulation.plan(cut_at, Step::Cut(0, 1.0));
        let story = play(simulation);
        assert_eq!(story.end.tally.outcomes, BTreeMap::from([(Outcome::Ok, 9)]));
        let sources = measured(&story).filter(|entry| x_of(entry) != 5).map(|entry| entry.agent);
        assert_eq!(sources.collect::<Vec<_>>(), [source_slot]);
    }
}

#[test]
fn a_failure_is_not_reused_and_its_duplicates_then_fail_side_by_side() {
    let nodes = vec![node(&["A"], 0); 8];
    let story = play(simulation(tuning(9, 1, screening()), policy(8), nodes, |_| {
        duplicate(0, fails(10.0))
    }));
    assert_eq!((measured(&story).count(), story.end.tally.seconds.wall.round()), (9, 20.0));
}

#[test]
fn on_one_node_duplicates_share_a_result_and_fail_side_by_side() {
    let run = |effect: fn() -> Effect| {
        let nodes = vec![node(&["A"; 8], 0)];
        let world = |_: Question<'_>| duplicate(0, Effect { compile: 0.1, ..effect() });
        let story = play(simulation(tuning(9, 1, screening()), policy(1), nodes, world));
        let counts = (measured(&story).count(), story.entries(Purpose::Build).count());
        (counts, story.end.tally.seconds.wall.round())
    };
    assert_eq!(run(|| takes(10.0, 1.0)), ((1, 0), 10.0));
    assert_eq!(run(wrong_output).0, (1, 0));
    let ((count, _), wall) = run(|| fails(10.0));
    assert_eq!((count, wall), (9, 20.0));
}

#[test]
fn a_wrong_output_is_measured_again_on_each_node() {
    let nodes = vec![node(&["A"], 0); 2];
    let world = |_: Question<'_>| duplicate(0, wrong_output());
    let story = play(simulation(tuning(20, 1, screening()), policy(2), nodes, world));
    assert_eq!(measured(&story).map(|entry| entry.agent).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn a_broken_gpu_does_not_fail_the_duplicates_of_its_trials() {
    let world = |asked: Question<'_>| {
        duplicate(asked.x % 20, if asked.agent == 0 { fails(0.5) } else { takes(1.0, 1.0) })
    };
    let nodes = vec![node(&["A"], 0); 3];
    let story = play(simulation(tuning(100, 1, screening()), policy(3), nodes, world));
    assert_eq!(story.end.tally.outcomes, BTreeMap::from([(Outcome::Ok, 100)]));
}

#[test]
fn tasks_that_reused_a_broken_gpus_wrong_output_run_again() {
    let world = |asked: Question<'_>| {
        duplicate(asked.x / 2, if asked.agent == 0 { wrong_output() } else { takes(1.0, 1.0) })
    };
    let nodes = vec![node(&["A"], 2); 3];
    let story = play(simulation(tuning(100, 1, screening()), policy(3), nodes, world));
    let is_reused_failure = |entry: &Entry| entry.borrowed && entry.outcome != Outcome::Ok;
    assert!(story.entries(Purpose::Task).any(is_reused_failure));
    assert_eq!(story.end.tally.outcomes, BTreeMap::from([(Outcome::Ok, 100)]));
}

#[test]
fn an_outliers_results_are_no_longer_reused_and_do_not_decide() {
    for (factor, best) in [0.5, 1.6].into_iter().flat_map(|f| (0..20).map(move |best| (f, best))) {
        // Each binary comes three times in a row, and three times again much later.
        let binary = |x: u64| x / 3 % 20;
        let world = |asked: Question<'_>| {
            let binary = binary(asked.x);
            let time = if binary == best { 1.0 } else { 1.15 + binary as f64 / 100.0 };
            duplicate(binary, takes(1.0, if asked.agent == 0 { time * factor } else { time }))
        };
        let settings = TuningSettings { longest_first: false, ..settings("brute_force", None) };
        let nodes = vec![node(&["A"], 0); 3];
        let story = play(simulation(tuning(120, 1, settings), policy(3), nodes, world));
        let marked_at = story.records.iter().find_map(|record| match record {
            Record::Note(note) if note.text.starts_with("GPU 0 of sim0 is") => Some(note.at),
            _ => None,
        });
        let reused =
            story.entries(Purpose::Task).filter(|entry| entry.borrowed && entry.agent == 0);
        assert!(reused.last().unwrap().at <= marked_at.unwrap());
        assert_eq!((binary(story.winner()), story.verdicts()[0].ranking[0].objective), (best, 1.0));
    }
}

#[test]
fn duplicates_do_not_wait_for_an_outlier_only_to_be_assigned_again() {
    let mut assigned = 0;
    let world = |asked: Question<'_>| {
        assigned += usize::from(asked.x >= 40 && !asked.is_run);
        let time = if asked.agent == 0 { 1.0 } else { 2.0 };
        duplicate(asked.x.min(40), Effect { compile: 0.01, ..takes(1.0, time) })
    };
    let settings = TuningSettings { calibrate: true, ..screening() };
    let nodes = vec![node(&["A"], 2), node(&["A", "A"], 0)];
    let mut simulation = simulation(tuning(100, 1, settings), policy(2), nodes, world);
    // The trusted GPUs are lost, and the outlier is left with all 60 duplicates.
    simulation.plan(11.5, Step::Cut(1, 0.0));
    let story = play(simulation);
    assert!(story.noted("GPU 0 of sim0 is 50% faster"));
    assert_eq!((story.end.tally.evaluated, assigned), (100, 60));
}

#[test]
fn after_a_signal_the_running_trial_still_answers_for_its_duplicates() {
    let nodes = vec![node(&["A"], 0); 2];
    let mut simulation =
        simulation(tuning(9, 1, screening()), policy(2), nodes, |_| duplicate(0, takes(2.0, 1.0)));
    simulation.plan(1.0, terminate());
    let end = play(simulation).end;
    assert_eq!((end.ending, end.tally.evaluated), (Ending::Interrupted("a signal".into()), 9));
}

#[test]
fn agents_stop_asking_while_trials_are_tiny_and_unique() {
    let checks = |agents: usize, seconds: f64, binaries: u64| {
        let world = |asked: Question<'_>| duplicate(asked.x % binaries, takes(seconds, 1.0));
        let nodes = vec![node(&["A"], 0); agents];
        play(simulation(tuning(3000, 1, screening()), policy(agents), nodes, world))
            .duplicate_checks
    };
    assert!(checks(1, 2e-5, 3000) < 800, "{}", checks(1, 2e-5, 3000));
    assert!(checks(1, 2e-5, 1500) > 1400, "asking starts again with the duplicates");
    assert!(checks(2, 2e-5, 3000) < 800, "{}", checks(2, 2e-5, 3000));
    assert_eq!((checks(2, 0.01, 3000), checks(2, 2e-5, 10)), (3000, 3000));
}

/// Ends a run at a random moment, in one of three ways, with a bad GPU and a lost agent in it.
fn stop_and_resume(seed: u64) {
    let mut random = rand_pcg::Pcg64::seed_from_u64(seed);
    let (count, binaries) = (random.random_range(10..80), random.random_range(1..12));
    let odd_gpu = random.random_range(0..3);
    let world = |asked: Question<'_>| {
        let binary = asked.x % binaries;
        let (seconds, time) = (0.3 + (asked.x % 5) as f64, 1.0 + binary as f64);
        let effect = match (asked.agent, odd_gpu) {
            _ if matches!(asked.work, Work::Build { .. }) => takes(0.0, 0.0),
            (1, 1) => fails(0.1),
            (1, 2) => takes(seconds, 1.5 * time),
            _ => takes(seconds, time),
        };
        duplicate(binary, Effect { compile: 0.2, ..effect })
    };
    let builds_travel = random.random_bool(0.5);
    let start = |earlier: &[Story], policy: Policy| {
        let settings = TuningSettings { builds_travel, ..settings("brute_force", None) };
        let nodes = vec![node(&["A"], 1), node(&["A"], 0), node(&["A", "A"], 0), node(&[], 2)];
        simulation(resumed(tuning(count, 1, settings), earlier), policy, nodes, world)
    };
    let (at, how) = (random.random_range(0.1..8.0), random.random_range(0..3));
    let (time_limit, job_end) = ((how == 0).then_some(at), (how == 1).then_some(1.5 * at));
    let mut first = start(&[], Policy { time_limit, job_end, ..policy(4) });
    if how == 2 {
        first.plan(at, terminate());
    }
    first.plan(random.random_range(0.1..8.0), Step::Cut(2, random.random_range(0.0..3.0)));
    let first = [play(first)];
    assert!(!matches!(first[0].end.ending, Ending::Unable(_)), "seed {seed}");

    let second = play(start(&first, policy(4)));
    let tally = &second.end.tally;
    assert_eq!(second.end.ending, Ending::Done, "seed {seed}");
    assert_eq!(tally.evaluated + tally.reused, count, "seed {seed}");
    let results = first[0].entries(Purpose::Task).chain(second.entries(Purpose::Task));
    let mut succeeded = BTreeSet::new();
    for entry in results.filter(|entry| entry.outcome == Outcome::Ok) {
        assert!(succeeded.insert(x_of(entry)), "seed {seed}: {entry:?} again");
        let factor = if entry.agent == 1 && odd_gpu == 2 { 1.5 } else { 1.0 };
        assert_eq!(entry.time, Some(factor * (1 + x_of(entry) % binaries) as f64), "seed {seed}");
    }
    assert!(odd_gpu == 1 || succeeded.len() as u64 == count, "seed {seed}");
}

#[test]
fn each_duplicate_gets_its_own_binarys_time_once_wherever_the_run_stops() {
    (0..200).for_each(stop_and_resume);
}

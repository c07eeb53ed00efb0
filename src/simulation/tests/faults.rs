//! Lost agents, bad devices, signals and deadlines.

use rand::{RngExt, SeedableRng};

use super::*;
use crate::journal::Ending;

const STRATEGIES: [&str; 4] = ["brute_force", "random_sample", "genetic_algorithm", "greedy_mls"];

/// Agent 0 always survives, though it too may be cut off for a while.
fn random_faults(seed: u64) {
    let mut random = rand_pcg::Pcg64::seed_from_u64(seed);
    let (count, agents) = (random.random_range(1..60), random.random_range(1..6));
    let budget = random.random_range(1..80);
    let is_batch = random.random_bool(0.4);
    let task_source: Box<dyn TaskSource> = if is_batch {
        let jobs = (0..count).map(|at| JobSpec {
            gpus: Some([1, 1, 1, 0][random.random_range(0..4)]),
            ..job(format!("train {at}"))
        });
        batch(jobs.collect(), random.random_range(0..3), true)
    } else {
        let settings = settings(STRATEGIES[random.random_range(0..4)], Some(budget));
        tuning(count, 1, TuningSettings { builds_travel: random.random_bool(0.5), ..settings })
    };
    let parallel = random.random_bool(0.2).then(|| random.random_range(1..8));
    let scale = [0.0005, 0.05, 2.0][random.random_range(0..3)];
    let mut durations = rand_pcg::Pcg64::seed_from_u64(!seed);
    let world = |asked: Question<'_>| {
        let seconds = scale * durations.random_range(0.1f64..1.5).powi(3);
        let effect = match asked.work {
            Work::Build { .. } => takes(seconds, 0.0),
            _ if asked.x % 7 == 3 => fails(seconds),
            _ => takes(seconds, 1.0 + asked.x as f64),
        };
        let effect = Effect { compile: if is_batch { 0.0 } else { seconds }, ..effect };
        if is_batch || seed.is_multiple_of(2) { effect } else { duplicate(asked.x % 7, effect) }
    };
    let policy = Policy { parallel, ..policy(agents) };
    let mut simulation = simulation(task_source, policy, Vec::new(), world);
    let horizon = scale * count as f64 / 2.0;
    for agent in 0..agents {
        let gpus = vec!["H100"; random.random_range(usize::from(agent == 0)..4)];
        let mut at = random.random_range(0.0..1.0f64).powi(4) * 8.0;
        simulation.add_agent(node(&gpus, random.random_range(1..4)), at);
        for _ in 0..random.random_range(0..4) {
            at += random.random_range(0.0..horizon);
            simulation.plan(at, Step::Cut(agent, random.random_range(0.0..30.0)));
            if agent > 0 && random.random_bool(0.4) {
                break;
            }
            at += random.random_range(0.001..40.0);
            simulation.plan(at, Step::Connect(agent));
        }
    }

    let story = play(simulation);
    assert_eq!(story.end.ending, Ending::Done, "seed {seed}");
    let expected = if is_batch { count } else { count.min(budget) };
    let results = story.results();
    assert_eq!(
        (results.len() as u64, story.end.tally.evaluated),
        (expected, expected),
        "seed {seed}"
    );
    assert_eq!(story.end.tally.outcomes.values().sum::<u64>(), expected, "seed {seed}");
    for ((_, x), entries) in results {
        // Only a failure is ever run again, to find out whether its device is at fault.
        let (last, earlier) = entries.split_last().unwrap();
        assert!(earlier.iter().all(|entry| entry.outcome != Outcome::Ok), "seed {seed}, task {x}");
        let was_set_aside = last.message.as_ref().is_some_and(|m| m.starts_with("set aside"));
        assert!(was_set_aside || (last.outcome == Outcome::Ok) == (x % 7 != 3), "seed {seed}");
    }
}

#[test]
fn every_task_finishes_once_under_random_faults() {
    (0..1000).for_each(random_faults);
}

#[test]
fn a_task_that_kills_its_agents_is_set_aside_after_three() {
    let world = |asked: Question<'_>| Effect { is_fatal: asked.x == 5, ..takes(1.0, 1.0) };
    let jobs = (0..40).map(|at| job(format!("job {at}"))).collect();
    let story =
        play(simulation(batch(jobs, 9, true), policy(5), vec![node(&["A", "A"], 0); 5], world));
    assert_eq!(
        story.end.tally.outcomes,
        BTreeMap::from([(Outcome::Ok, 39), (Outcome::Crashed, 1)])
    );
    let message = story.results()[&(String::new(), 5)][0].message.clone().unwrap();
    assert!(message.starts_with("set aside after 3 tries"), "{message}");
}

#[test]
fn an_agent_that_keeps_coming_back_gets_no_task_blamed() {
    let mut simulation = simulation(
        batch(vec![job("long".into())], 0, true),
        policy(1),
        vec![node(&["A"], 0)],
        |_| takes(100.0, 1.0),
    );
    for cut in 1..8 {
        simulation.plan(f64::from(cut) * 20.0, Step::Cut(0, 5.0));
        simulation.plan(f64::from(cut) * 20.0 + 10.0, Step::Connect(0));
    }
    assert_eq!(play(simulation).end.tally.outcomes, BTreeMap::from([(Outcome::Ok, 1)]));
}

#[test]
fn a_gpu_that_fails_everything_is_retired_and_its_work_done_elsewhere() {
    let world = |asked: Question<'_>| match (asked.agent, asked.slot.unwrap().gpu.as_deref()) {
        (1, Some("0")) => fails(0.01),
        _ => takes(1.0, 100.0 - asked.x as f64),
    };
    let jobs = (0..50).map(|at| job(format!("job {at}"))).collect();
    for task_source in [batch(jobs, 0, true), tuning(50, 1, settings("brute_force", None))] {
        let story = play(simulation(task_source, policy(2), vec![node(&["A", "A"], 0); 2], world));
        assert_eq!(story.end.tally.outcomes, BTreeMap::from([(Outcome::Ok, 50)]));
        assert_eq!(story.end.tally.evaluated, 50);
        assert!(story.noted("GPU 0 of sim1 failed"));
    }
}

#[test]
fn what_a_gpu_failed_before_it_broke_down_completely_is_measured_again() {
    let mut seen = 0;
    let world = move |asked: Question<'_>| {
        seen += u32::from(asked.is_run && asked.agent == 1);
        match asked.agent == 1 && (seen % 2 == 1 || seen > 6) {
            true => fails(1.0),
            false => takes(1.0, 100.0 - asked.x as f64),
        }
    };
    let task_source = || tuning(90, 1, settings("brute_force", None));
    let mut story = play(simulation(task_source(), policy(3), vec![node(&["A"], 0); 3], world));
    assert_eq!(story.end.tally.outcomes, BTreeMap::from([(Outcome::Ok, 90)]));

    // The same holds if the run is killed as the GPU is retired.
    let is_reopening =
        |it: &Record| matches!(it, Record::Result(it) if it.purpose == Purpose::Attempt);
    story.records.truncate(story.records.iter().rposition(is_reopening).unwrap() + 1);
    let healthy = |asked: Question<'_>| takes(1.0, 100.0 - asked.x as f64);
    let again = play(simulation(
        resumed(task_source(), &[story]),
        policy(1),
        vec![node(&["A"], 0)],
        healthy,
    ));
    assert_eq!(again.end.tally.outcomes, BTreeMap::from([(Outcome::Ok, 90)]));
}

#[test]
fn jobs_that_fail_everywhere_retire_no_gpu_and_run_once() {
    let jobs = (0..50).map(|at| job(format!("job {at}"))).collect();
    let story =
        play(simulation(batch(jobs, 0, true), policy(2), vec![node(&["A", "A"], 0); 2], |_| {
            fails(1.0)
        }));
    assert_eq!(story.entries(Purpose::Task).count(), 50);
    assert!(!story.noted("out of use"));
}

#[test]
fn a_rank_that_never_comes_is_reported_and_not_waited_for() {
    let task_source = tuning(40, 1, settings("brute_force", None));
    let story =
        play(simulation(task_source, policy(3), vec![node(&["A"], 0); 2], |_| takes(0.1, 1.0)));
    assert_eq!((story.end.ending.clone(), story.end.tally.evaluated), (Ending::Done, 40));
    assert!(story.noted("rank 2 never joined") && story.end.tally.seconds.wall < 15.0);
}

#[test]
fn with_every_agent_gone_the_run_ends_after_its_patience() {
    let task_source = tuning(400, 1, settings("brute_force", None));
    let mut simulation =
        simulation(task_source, policy(1), vec![node(&["A"], 0)], |_| takes(1.0, 1.0));
    simulation.plan(10.5, Step::Cut(0, 30.0));
    let end = play(simulation).end;
    assert!(
        matches!(&end.ending, Ending::Unable(why) if why.contains("did not come back")),
        "{end:?}"
    );
    assert_eq!(end.tally.evaluated, 10);
}

#[test]
fn finals_wait_for_their_only_device_and_a_run_without_them_is_not_done() {
    let story = |comes_back: bool| {
        let task_source = tuning(10, 1, settings("brute_force", None));
        let world = |asked: Question<'_>| takes(1.0, 1.0 + asked.x as f64 / 100.0);
        let mut simulation = simulation(task_source, policy(1), vec![node(&["A"], 0)], world);
        simulation.plan(12.5, Step::Cut(0, 1.0));
        if comes_back {
            simulation.plan(30.0, Step::Connect(0));
        }
        play(simulation)
    };
    let (resumed, lost) = (story(true), story(false));
    assert_eq!((&resumed.end.ending, resumed.verdicts()[0].ranking[0].rounds), (&Ending::Done, 2));
    assert!(matches!(lost.end.ending, Ending::Unable(_)), "{:?}", lost.end);
}

#[test]
fn a_lost_kind_of_gpu_does_not_keep_the_others_from_their_finals() {
    for cut_at in [5.5, 12.5] {
        let task_source = tuning(10, 1, settings("brute_force", None));
        let world = |asked: Question<'_>| takes(1.0, 1.0 + asked.x as f64 / 100.0);
        let nodes = vec![node(&["A"], 0), node(&["B"], 0)];
        let mut simulation = simulation(task_source, policy(2), nodes, world);
        simulation.plan(cut_at, Step::Cut(1, 1.0));
        let story = play(simulation);
        let ending = &story.end.ending;
        assert!(matches!(ending, Ending::Unable(why) if why.contains("on B")), "{ending:?}");
        assert_eq!(story.verdicts()[0].ranking[0].rounds, 2);
    }
}

#[test]
fn a_second_term_does_not_cut_the_drain_short() {
    let task_source = tuning(400, 1, settings("brute_force", None));
    let mut simulation =
        simulation(task_source, policy(1), vec![node(&["A"], 0)], |_| takes(2.0, 1.0));
    for at in [10.5, 10.6] {
        simulation.plan(at, terminate());
    }
    let end = play(simulation).end;
    assert_eq!((end.ending, end.tally.evaluated), (Ending::Interrupted("a signal".into()), 6));
    assert!(end.tally.best.is_some());
}

#[test]
fn the_finals_are_held_before_slurms_time_limit() {
    let task_source = tuning(10_000, 1, settings("brute_force", None));
    let policy = Policy { job_end: Some(600.0), ..policy(2) };
    let world = |asked: Question<'_>| takes(0.3, 1.0 + asked.x as f64 / 1000.0);
    let story = play(simulation(task_source, policy, vec![node(&["A"], 0); 2], world));
    assert_eq!(story.end.ending, Ending::Interrupted("Slurm's time limit".into()));
    assert!((570.0..595.0).contains(&story.end.tally.seconds.wall), "{:?}", story.end);
    assert!(story.verdicts()[0].ranking[0].rounds >= 2);
}

#[test]
fn a_search_is_done_at_its_own_time_limit_and_a_batch_is_not() {
    let jobs = (0..100).map(|at| job(format!("job {at}"))).collect();
    let ending = |task_source: Box<dyn TaskSource>| {
        let policy = Policy { time_limit: Some(9.5), ..policy(1) };
        let end =
            play(simulation(task_source, policy, vec![node(&["A"], 0)], |_| takes(1.0, 1.0))).end;
        (end.tally.evaluated, end.ending)
    };
    assert_eq!(ending(tuning(100, 1, settings("brute_force", None))), (9, Ending::Done));
    assert!(matches!(ending(batch(jobs, 0, true)), (10, Ending::Interrupted(_))));
}

#[test]
fn a_time_limit_includes_the_finals_and_waits_for_no_compile_or_launch() {
    let run = |compile: f64, launch: f64| {
        let settings = TuningSettings { longest_first: false, ..settings("brute_force", None) };
        let is_finalist =
            |work: &Work| matches!(work, Work::Trial(it) if it.effort == Effort::Careful);
        let world = |asked: Question<'_>| match asked.x {
            // Its binary is in the cache.
            x if is_finalist(asked.work) => takes(0.05, 1.0 + x as f64 / 100.0),
            50 => Effect { compile, ..takes(launch, 9.0) },
            x => Effect { compile: 0.5, ..takes(0.05, 1.0 + x as f64 / 100.0) },
        };
        let policy = Policy { time_limit: Some(40.0), ..policy(1) };
        let story =
            play(simulation(tuning(1000, 1, settings), policy, vec![node(&["A"], 2)], world));
        assert!(story.end.tally.seconds.wall <= 40.5, "{:?}", story.end);
        assert_eq!((&story.end.ending, story.winner()), (&Ending::Done, 0));
        story.verdicts()[0].ranking[0].rounds
    };
    // A launch that never ends keeps the finals from the only GPU.
    assert_eq!([run(0.5, 0.05), run(500.0, 0.05), run(0.5, 500.0)], [2, 2, 0]);
}

#[test]
fn a_job_whose_only_node_has_gone_fails_and_the_others_run() {
    let jobs = [1, 2, 3, 1].map(|gpus| JobSpec { gpus: Some(gpus), ..job("job".into()) });
    let nodes = vec![node(&["A"; 2], 0), node(&["A"; 3], 0)];
    let mut simulation =
        simulation(batch(jobs.into(), 0, true), policy(2), nodes, |_| takes(9.0, 1.0));
    simulation.plan(1.0, Step::Cut(1, 1.0));
    let story = play(simulation);
    let outcomes: Vec<_> = story.results().values().map(|entries| entries[0].outcome).collect();
    assert_eq!(outcomes, [Outcome::Ok, Outcome::Ok, Outcome::LaunchFailed, Outcome::Ok]);
}

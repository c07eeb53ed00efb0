//! What a run keeps of an earlier one's finals, outliers and probes.

use super::*;

fn three_gpus() -> Vec<Capacity> {
    vec![node(&["A"], 0); 3]
}

/// The first agent's GPU is off by `factor`.
fn skewed(best: u64, factor: f64) -> impl Fn(Question<'_>) -> Effect {
    move |asked| {
        let time = if asked.x == best { 1.0 } else { 1.15 + asked.x as f64 / 100.0 };
        takes(0.1, if asked.agent == 0 { time * factor } else { time })
    }
}

#[test]
fn a_rerun_measures_nothing_though_a_gpu_was_an_outlier() {
    for best in 0..6 {
        let run = |earlier: &[Story]| {
            let task_source = resumed(tuning(60, 1, settings("brute_force", None)), earlier);
            play(simulation(task_source, policy(3), three_gpus(), skewed(best, 0.5)))
        };
        let again = run(&[run(&[])]);
        assert_eq!((again.winner(), again.entries(Purpose::Finalist).count()), (best, 0));
    }
}

#[test]
fn a_winner_that_a_slow_gpu_measured_before_an_interruption_is_found() {
    for best in 0..30 {
        let start = |earlier: &[Story]| {
            let task_source = resumed(tuning(60, 1, settings("brute_force", None)), earlier);
            simulation(task_source, policy(3), three_gpus(), skewed(best, 1.6))
        };
        let mut first = start(&[]);
        first.plan(1.5, terminate());
        assert_eq!(play(start(&[play(first)])).winner(), best);
    }
}

#[test]
fn finals_that_move_to_another_gpu_start_over() {
    // The second GPU is within the tolerance, but faster by more than the winner's lead.
    let world = |asked: Question<'_>| {
        takes(0.1, (1.0 + asked.x as f64 / 100.0) * if asked.agent == 0 { 1.0 } else { 0.96 })
    };
    let run = |first_node: &[&str], earlier: &[Story]| {
        let task_source = resumed(tuning(2, 1, settings("brute_force", None)), earlier);
        play(simulation(task_source, policy(2), vec![node(first_node, 0), node(&["A"], 0)], world))
    };
    let mut stories = vec![run(&["A"], &[])];
    assert!(stories[0].entries(Purpose::Finalist).all(|entry| entry.agent == 0));
    // It ended before the second entrant had a round.
    stories[0].records.retain(|record| {
        !matches!(record, Record::Result(entry)
            if entry.purpose == Purpose::Finalist && entry.parameters["x"] == 1)
    });
    stories.push(run(&[], &stories));
    assert_eq!((stories[1].winner(), stories[1].verdicts()[0].ranking[0].objective), (0, 0.96));
    let again = run(&["A"], &stories);
    assert_eq!(again.end.tally.best, stories[1].end.tally.best);
    assert_eq!(again.entries(Purpose::Finalist).count(), 0);
}

#[test]
fn a_rerun_on_another_model_starts_a_search_of_its_own() {
    let run = |model, earlier: &[Story]| {
        let task_source = resumed(tuning(5, 1, settings("brute_force", None)), earlier);
        play(simulation(task_source, policy(1), vec![node(&[model], 0)], |_| takes(0.1, 1.0)))
    };
    let first = [run("A100", &[])];
    let second = run("H100", &first);
    assert!(second.noted("H100 gets a search of its own"));
    assert_eq!((second.end.tally.evaluated, second.verdicts().len()), (5, 2));
    assert!(!run("A100", &first).noted("search of its own"));
}

#[test]
fn running_again_probes_other_configurations() {
    let run = |earlier: &[Story]| {
        let settings = TuningSettings { probe_builds: true, ..settings("brute_force", None) };
        let world = |_: Question<'_>| Effect {
            measurement: Measurement::failure(Outcome::CompileFailed, "no"),
            compile: 0.1,
            ..takes(0.0, 0.0)
        };
        let task_source = resumed(tuning(1000, 1, settings), earlier);
        play(simulation(task_source, policy(1), vec![node(&["A"], 2)], world))
    };
    let first = [run(&[])];
    let second = run(&first);
    let is_new = |probe: &&Entry| {
        first[0].entries(Purpose::Build).all(|earlier| earlier.parameters != probe.parameters)
    };
    assert!(second.entries(Purpose::Build).filter(is_new).count() > 24);
}

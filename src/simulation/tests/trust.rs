//! Who wins where devices or problem sizes differ.

use super::*;

fn size_of(asked: &Question<'_>) -> usize {
    match asked.work {
        Work::Trial(trial) => trial.size,
        _ => 0,
    }
}

#[test]
fn a_gpu_that_disagrees_with_others_of_its_model_does_not_decide() {
    for (factor, words) in [(1.3, "30% slower"), (0.5, "50% faster")] {
        for best in 0..12 {
            let world = |asked: Question<'_>| {
                let time = if asked.x == best { 1.0 } else { 1.15 + asked.x as f64 / 100.0 };
                takes(0.1, if asked.agent == 0 { time * factor } else { time })
            };
            let task_source = tuning(60, 1, settings("brute_force", None));
            let story = play(simulation(task_source, policy(3), vec![node(&["A"], 0); 3], world));
            assert!(story.noted(&format!("GPU 0 of sim0 is {words} than other devices")));
            assert!(story.entries(Purpose::Finalist).all(|entry| entry.agent == 1));
            assert_eq!((story.winner(), story.verdicts()[0].ranking[0].objective), (best, 1.0));
        }
    }
}

#[test]
fn unlike_gpus_each_get_a_search_and_a_winner() {
    let world = |asked: Question<'_>| {
        let best = if asked.slot.unwrap().class.model == "H100" { 3 } else { 17 };
        takes(0.1, 1.0 + asked.x.abs_diff(best) as f64)
    };
    let nodes = vec![node(&["H100", "A100"], 0), node(&["H100"], 0)];
    let story =
        play(simulation(tuning(20, 1, settings("brute_force", None)), policy(2), nodes, world));
    let winners: Vec<_> = (story.verdicts().iter())
        .map(|verdict| {
            (verdict.class.model.as_str(), verdict.ranking[0].parameters["x"].as_u64().unwrap())
        })
        .collect();
    assert_eq!(winners, [("H100", 3), ("A100", 17)]);
    assert_eq!((story.end.tally.evaluated, story.winner()), (40, 3));
}

#[test]
fn each_size_has_its_winner_and_all_a_compromise() {
    let world = |asked: Question<'_>| {
        let best = [2.0, 10.0][size_of(&asked)];
        takes(0.1, 1.0 + 0.01 * (asked.x as f64 - best).powi(2))
    };
    let story = play(simulation(
        tuning(13, 2, settings("brute_force", None)),
        policy(1),
        vec![node(&["A"], 0)],
        world,
    ));
    let winners: Vec<_> =
        story.verdicts().iter().map(|v| v.ranking[0].parameters["x"].clone()).collect();
    assert_eq!(winners, [2, 10]);
    let compromise = story.records.iter().find_map(|record| match record {
        Record::Compromise(compromise) => Some(compromise),
        _ => None,
    });
    assert_eq!(compromise.unwrap().parameters["x"], 6);
    assert!(compromise.unwrap().losses.values().all(|loss| (loss - 0.16).abs() < 1e-9));
}

#[test]
fn failures_at_the_start_end_a_run_only_if_nothing_compiles() {
    let evaluated = |compiles_from: u64| {
        let settings = TuningSettings {
            probe_builds: true,
            longest_first: false,
            ..settings("brute_force", None)
        };
        let world = |asked: Question<'_>| match asked.x >= compiles_from {
            true => takes(0.1, 1.0),
            false => Effect {
                measurement: Measurement::failure(Outcome::CompileFailed, "no"),
                compile: 0.1,
                ..takes(0.0, 0.0)
            },
        };
        play(simulation(tuning(200, 1, settings), policy(1), vec![node(&["A"], 2)], world))
            .end
            .tally
            .evaluated
    };
    assert_eq!(evaluated(150), 200);
    assert!(evaluated(200) < 10);
}

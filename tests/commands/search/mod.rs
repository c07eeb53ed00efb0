//! Strategies, spaces and recordings.

use serde_json::{Value, json};

use crate::support::{Sandbox, public_data};

const STRATEGIES: &str = "basinhopping bayes_opt brute_force diff_evo dual_annealing \
    firefly_algorithm genetic_algorithm greedy_ils greedy_mls minimize mls nsga2 \
    ordered_greedy_mls pso random_sample simulated_annealing";

/// A Kernel Tuner cache as it is while a run goes on: never closed, and with no timing fields.
fn cache(points: u32, objective: &str, figure: impl Fn(u32) -> String) -> String {
    let header = json!({"tune_params_keys": ["x", "y"], "objective": objective}).to_string();
    let entries = (0..points).map(|at| {
        let (x, y, figure) = (at / 6, at % 6, figure(at));
        format!("\n\"{x},{y}\": {{\"x\": {x}, \"y\": {y}, \"{objective}\": {figure}}},")
    });
    format!("{}, \"cache\": {{{}", header.trim_end_matches('}'), entries.collect::<String>())
}

fn replay(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox.run(&format!("replay {arguments} --json")).expect(0).json()
}

#[test]
fn sixty_four_slots_evaluate_the_lesser_of_budget_and_space() {
    let sandbox = Sandbox::new();
    for (points, budgets) in [(1, &[10][..]), (2, &[1, 10]), (36, &[1, 2, 10])] {
        sandbox.write("cache.json", cache(points, "time", |at| (at + 1).to_string()));
        for strategy in STRATEGIES.split(' ') {
            for &budget in budgets {
                let options = format!("--strategy {strategy} --max-evaluations {budget}");
                let tally = replay(&sandbox, &format!("cache.json --parallel 64 {options}"));
                assert_eq!(tally["evaluated"], points.min(budget), "{options} on {points}");
            }
        }
    }
}

#[test]
fn maximising_visits_what_minimising_the_negative_does_and_no_failure_wins() {
    let sandbox = Sandbox::new();
    for (objective, sign) in [("fitness", 1), ("loss", -1)] {
        let figure = |at: u32| match at % 4 {
            0 => "\"RuntimeFailedConfig\"".into(),
            1 => "NaN".into(),
            _ => (sign * (-1 - i64::from(at.abs_diff(18)))).to_string(),
        };
        sandbox.write(objective, cache(48, objective, figure));
    }
    for strategy in STRATEGIES.split(' ') {
        let [most, least] = [("fitness", 1.0), ("loss", -1.0)].map(|(file, sign)| {
            let options = format!("--strategy {strategy} --max-evaluations 30 --parallel 3");
            let tally = replay(&sandbox, &format!("{file} {options} --output run-{file} --fresh"));
            let results = sandbox.export(&format!("run-{file}"));
            let values = results.iter().filter_map(|result| result["objective"].as_f64());
            let best = values.map(|value| sign * value).fold(f64::MIN, f64::max);
            assert_eq!(tally["best"]["objective"].as_f64(), Some(sign * best), "{strategy}");
            results.iter().map(|result| result["parameters"].clone()).collect::<Vec<_>>()
        });
        assert_eq!(most, least, "{strategy}");
    }
}

#[test]
fn an_unclosed_cache_without_timing_fields_loads_whole() {
    let sandbox = Sandbox::new();
    sandbox.write("cache.json", cache(20, "time", |at| (30 - at).to_string()));
    let tally = replay(&sandbox, "cache.json");
    assert_eq!(tally["outcomes"]["ok"], 20);
    assert_eq!(tally["best"], json!({"parameters": {"x": 3, "y": 1}, "objective": 11.0}));
}

#[test]
fn our_own_run_and_its_exports_serve_as_recording_and_prior() {
    let sandbox = Sandbox::new();
    let figure = |at: u32| if at == 5 { "NaN".into() } else { (1 + at.abs_diff(27)).to_string() };
    sandbox.write("cache.json", cache(36, "time", figure));
    let first = replay(&sandbox, "cache.json --output run");
    assert!(sandbox.read("run/report.html").contains("</html>"));
    for format in ["t4", "kernel-tuner"] {
        sandbox
            .write(format, sandbox.run(&format!("export run --format {format}")).expect(0).stdout);
    }
    sandbox.write("copy", sandbox.read("run/journal.jsonl"));
    for source in ["run", "copy", "t4", "kernel-tuner"] {
        let again = replay(&sandbox, source);
        assert_eq!((&again["best"], &again["evaluated"]), (&first["best"], &json!(36)), "{source}");
        let guided = replay(&sandbox, &format!("cache.json --prior {source} --max-evaluations 1"));
        assert_eq!(guided["best"], first["best"], "{source}");
    }
}

#[test]
fn mistakes_are_bad_input_with_a_cure() {
    let sandbox = Sandbox::new();
    sandbox.write("cache.json", cache(4, "time", |_| "1".into()));
    let unknown = sandbox.run("replay cache.json --strategy bayes").expect(2);
    unknown.says("did you mean `bayes_opt`?").says(&STRATEGIES.replace(' ', ", "));
    sandbox.run("replay absent.json").expect(2).says("absent.json: cannot be read");

    let check = |rest: &str| {
        sandbox.write(
            "spec.yaml",
            format!("command: [echo, '{{x}}']\nparameters: {{x: [0, 2]}}\n{rest}"),
        );
        sandbox.run("check spec.yaml").expect(2)
    };
    check("strategy: {name: pso, options: {size: 3}}").says("Its options are: popsize");
    check("strategy: {name: pso, options: {x0: [1]}}").says("a valid configuration");
    check("restrictions: [x > 2]").says("no configuration meets the restriction `x > 2`");
    check("restrictions: [4 % x == 0]").says("for x=0: division by zero");
    sandbox.run("replay spec.yaml").expect(2).says("not JSON").says("A recording is");
}

#[test]
fn a_public_cache_and_its_t4_copy_replay_alike() {
    let Some(directory) = public_data("recorded/convolution") else { return };
    let sandbox = Sandbox::new();
    let [cache, t4] = ["A100.json.gz", "A100_T4.json.gz"].map(|name| {
        replay(&sandbox, &format!("{} --strategy brute_force", directory.join(name).display()))
    });
    assert_eq!(cache["evaluated"], 4362);
    assert_eq!((&cache["best"], &cache["outcomes"]), (&t4["best"], &t4["outcomes"]));
}

#[test]
fn brute_force_is_complete_in_a_sparse_space_too_large_to_list() {
    let sandbox = Sandbox::new();
    let spec = "
command: ['true', '{a}', '{b}', '{c}']
parameters: {a: range(1000), b: range(1000), c: range(1000)}
restrictions: ['a + b + c == 1 or a + b + c == 2996']
strategy: brute_force";
    sandbox.write("spec.yaml", spec);
    assert!(sandbox.run("check spec.yaml --json").expect(0).json()["valid"].is_null());
    let run = sandbox.run("tune spec.yaml --json").expect(0);
    assert_eq!(run.says("every configuration was evaluated").json()["evaluated"], 6);
}

use serde_json::json;

use super::*;

/// A Kernel Tuner cache in which each of 64 configurations compiles for 1 s, and x=40 is best.
fn cache(sandbox: &Sandbox) {
    let entry = |x: i64| {
        let time = 1.0 + (x - 40).abs() as f64 / 10.0;
        (
            x.to_string(),
            json!({"x": x, "time": time, "times": vec![time; 32], "compile_time": 1000.0}),
        )
    };
    let document = json!({
        "device_name": "A100", "kernel_name": "k", "problem_size": 1, "tune_params_keys": ["x"],
        "tune_params": {"x": (0..64).collect::<Vec<_>>()}, "objective": "time",
        "cache": (0..64).map(entry).collect::<serde_json::Map<_, _>>(),
    });
    sandbox.write("cache.json", document.to_string());
}

#[test]
fn slots_divide_the_simulated_time() {
    let sandbox = Sandbox::new();
    cache(&sandbox);
    let tally = sandbox
        .run("replay cache.json --strategy brute_force --parallel 16 --json")
        .expect(0)
        .json();
    assert_eq!(tally["best"], json!({"parameters": {"x": 40}, "objective": 1.0}));
    assert_eq!(tally["seconds"]["compile"], 64.0);
    assert!((4.0..4.3).contains(&tally["seconds"]["wall"].as_f64().unwrap()), "{tally}");
}

#[test]
fn a_spec_narrows_the_space_and_a_replay_can_be_replayed() {
    let sandbox = Sandbox::new();
    cache(&sandbox);
    sandbox.write("spec.yaml", "parameters: {y: [1], x: range(64)}\nrestrictions: [x + y < 31]\n");
    let first = sandbox.run("replay cache.json --spec spec.yaml -o run --json").expect(0).json();
    assert_eq!((counts(&first), &first["best"]["parameters"]["x"]), ((30, 0), &json!(29)));
    let second = sandbox.run("replay run --json").expect(0).json();
    assert_eq!((counts(&second), &second["best"]), ((30, 0), &first["best"]));
}

#[test]
fn one_seed_gives_one_run() {
    let sandbox = Sandbox::new();
    cache(&sandbox);
    let visited = |seed: u32| {
        let options =
            "--strategy genetic_algorithm --max-evaluations 30 --parallel 4 -o run --fresh";
        sandbox.run(&format!("replay cache.json {options} --seed {seed}")).expect(0);
        sandbox.export("run").iter().map(|task| task["parameters"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(visited(1), visited(1));
    assert_ne!(visited(1), visited(2));
}

#[test]
fn a_runs_objective_and_direction_survive_each_export() {
    for (goal, winner) in
        [("maximize: loss", 3), ("minimize: fitness", 0), ("maximize: compile_time", 3)]
    {
        let sandbox = Sandbox::new();
        let name = goal.split(' ').next_back().unwrap();
        let spec = format!(
            "command: ['true', '{{x}}']\nparameters: {{x: range(5)}}\n\
             metrics: {{{name}: 20 - (x - 3) ** 2}}\nobjective: {{{goal}}}"
        );
        sandbox.write("spec.yaml", spec);
        sandbox.run("tune spec.yaml -o run").expect(0);
        for format in ["kernel-tuner", "t4"] {
            sandbox.write(format, sandbox.run(&format!("export run --format {format}")).stdout);
        }
        for recording in ["run", "kernel-tuner", "t4"] {
            let replayed = sandbox.run(&format!("replay {recording} --json")).expect(0).json();
            assert_eq!(replayed["best"]["parameters"]["x"], winner, "{goal} from {recording}");
        }
    }
}

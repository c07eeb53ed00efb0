use super::*;

#[test]
fn geometry_follows_kernel_tuner() {
    let cases = [
        ("problem_size: 1000", "block_size_x: 128", [128, 1, 1], [8, 1, 1]),
        ("problem_size: 1000", "t: 1", [256, 1, 1], [1000, 1, 1]),
        (
            "problem_size: [4096, 4096]\ngrid_div_x: [block_size_x, t]",
            "block_size_x: 48, block_size_y: 4, t: 3",
            [48, 4, 1],
            [29, 1024, 1],
        ),
        (
            "problem_size: 1000\ngrid_div_x: [block_size_x/32]",
            "block_size_x: 48",
            [48, 1, 1],
            [1000, 1, 1],
        ),
        ("problem_size: 1000\ngrid_div_x: []", "block_size_x: 64", [64, 1, 1], [1000, 1, 1]),
        ("problem_size: n*3/2", "n: 5, block_size_x: 2", [2, 1, 1], [4, 1, 1]),
        ("problem_size: (64, 64)", "BLOCK_SIZE_Y: 2, BLOCK_SIZE_X: 8", [8, 2, 1], [8, 32, 1]),
        ("problem_size: 64", "BLOCK_SIZE_Y: 2", [2, 1, 1], [32, 1, 1]),
        ("problem_size: [64, 64]\nblock_size_names: [w, h]", "h: 4, w: 16", [16, 4, 1], [4, 16, 1]),
        ("problem_size: 100\nblock: 32 * warps", "warps: 2", [64, 1, 1], [2, 1, 1]),
        ("grid: [max(t, 3), 2]\nblock: [t, 1, t]", "t: 2", [2, 1, 2], [3, 2, 1]),
    ];
    for (geometry, parameters, block, grid) in cases {
        let spec = Files::new().spec(&cuda(&format!("{geometry}\nparameters: {{{parameters}}}")));
        let launch = &plan(&spec).launches[0];
        assert_eq!((launch.block, launch.grid), (block, grid), "{geometry}");
    }
}

#[test]
fn a_search_is_told_of_a_blocks_threads_only_if_they_vary() {
    let threads = |block: &str| {
        let rest =
            format!("grid: [64 // t]\nblock: [{block}]\nparameters: {{t: [1, 2], b: [8, 16]}}");
        Files::new().spec(&cuda(&rest)).space(0).threads.as_ref().map(|threads| threads.slots())
    };
    assert_eq!([threads("b"), threads("256")], [Some(vec![1]), None]);
}

fn defines(spec: &Spec) -> String {
    recipe(spec).defines.iter().map(|(name, text)| format!("{name}={text} ")).collect()
}

#[test]
fn defines_come_in_kernel_tuners_order() {
    let spec = Files::new().spec(&cuda(
        "problem_size: 64\nparameters: {T: [float], block_size_x: [32], on: [true], x: [0.5]}",
    ));
    assert_eq!(
        defines(&spec),
        "False=0 True=1 grid_size_x=2 grid_size_y=1 grid_size_z=1 block_size_x=32 block_size_y=1 block_size_z=1 T=float on=True x=0.5 kernel_tuner=1 "
    );
}

#[test]
fn stated_defines_replace_the_usual_ones() {
    let rest = "problem_size: 64\nconstants: {n: 9}\nparameters: {t: [2]}\ndefines: {A: t * n + tt, B: {value: n // t}, C: }";
    assert_eq!(defines(&Files::new().spec(&cuda(rest))), "A=2 * 9 + tt B=4 C= ");
}

#[test]
fn parameters_fill_names_and_options() {
    let yaml = "kernel:\n  name: a::k<T, t, fast, tt>\n  file: k.cu\n  options: [-O3 -g, '--maxrregcount={t}', '{extra}']\n\
                problem_size: 1\nparameters: {T: [float], t: [32], fast: [false], extra: ['']}";
    let recipe = recipe(&Files::new().spec(yaml));
    assert_eq!(recipe.kernels, ["a::k<float, 32, false, tt>"]);
    assert_eq!(recipe.options, ["-O3", "-g", "--maxrregcount=32"]);
}

#[test]
fn only_cuda_blocks_are_limited_unasked() {
    let allows = |yaml: String| {
        let spec = Files::new().spec(&yaml);
        let values = [crate::expr::Value::Int(64), crate::expr::Value::Int(32)];
        spec.space(0).restrictions.iter().all(|rule| rule.eval(&values).unwrap().is_true())
    };
    let yaml = cuda("problem_size: 1\nparameters: {block_size_x: [64], block_size_y: [32]}");
    assert!(!allows(yaml.clone()));
    assert!(allows(yaml.replace("k.cu", "k.cl")));
    assert!(!allows(yaml.replace("k.cu", "k.cl") + "max_threads: 256"));
}

#[test]
fn a_reference_has_its_own_block_and_the_candidates_problem() {
    let spec = |reference: &str| {
        Files::new().spec(&cuda(&format!(
            "parameters: {{block_size_x: [32, 64], n: [640, 1280]}}\nproblem_size: n\ngrid_div_x: [block_size_x, 4]\n\
             arguments: [{{name: o, type: f32, size: n, output: true}}]\nverify: {{{reference}}}"
        )))
    };
    let (built, candidate) = (Config::from_iter([0, 0]), Config::from_iter([1, 1]));
    for (reference, block, grid) in [
        ("reference: plain", 32, 40),
        ("reference: k", 32, 10),
        ("reference: plain, grid: 3, block: 7", 7, 3),
    ] {
        let plan = spec(reference).reference_plan(point(&built), point(&candidate)).unwrap();
        assert_eq!(
            (plan.launches[0].block[0], plan.launches[0].grid[0]),
            (block, grid),
            "{reference}"
        );
        assert!(matches!(
            plan.arguments[0].data,
            ArgumentData::Buffer { elements: 1280, expected: Some(Expected::Reference), .. }
        ));
    }
}

#[test]
fn each_stage_of_a_pipeline_has_its_launch() {
    let spec = Files::new().spec(
        "kernel: {file: k.cu}\nparameters: {block_size_x: [32]}\nproblem_size: 64\n\
         pipeline: [{name: first, arguments: [b, a]}, {name: second, arguments: [b], grid: 1, shared_memory: 70000}]\n\
         arguments: [{name: a, type: i8, size: 1}, {name: b, type: i8, size: 1}]",
    );
    assert_eq!(recipe(&spec).kernels, ["first", "second"]);
    let launches: Vec<_> = plan(&spec)
        .launches
        .into_iter()
        .map(|launch| (launch.grid[0], launch.shared_bytes, launch.passed))
        .collect();
    assert_eq!(launches, [(2, 0, vec![1, 0]), (1, 70000, vec![1])]);
}

#[test]
fn sizes_reach_constants_restrictions_and_geometry() {
    let spec = Files::new().spec(&cuda(
        "sizes: [{n: 8}, {n: 64, f: 3}]\nconstants: {f: 1, m: n * f}\nparameters: {block_size_x: [16]}\n\
         restrictions: [block_size_x <= m]\nproblem_size: m",
    ));
    let sizes: Vec<_> =
        spec.sizes().iter().map(|size| (size.label.as_str(), size.problem_size[0])).collect();
    assert_eq!(sizes, [("n=8,f=1", 8), ("n=64,f=3", 192)]);
    let allows = |size| {
        spec.space(size).restrictions[0].eval(&[crate::expr::Value::Int(16)]).unwrap().is_true()
    };
    assert_eq!((allows(0), allows(1)), (false, true));
}

#[test]
fn sm_count_is_needed_to_launch_but_not_to_compile() {
    let spec = Files::new()
        .spec(&cuda("parameters: {cuda_sm_percentage: [50]}\ngrid: 2 * sm_count\nblock: 32"));
    let config = spec.default_config();
    assert!(spec.uses_sm_count() && !defines(&spec).contains("grid_size_x"));
    assert!(spec.launch_plan(point(&config), Role::Candidate).is_err());
    let plan =
        spec.launch_plan(Point { sm_count: Some(66), ..point(&config) }, Role::Candidate).unwrap();
    assert_eq!((plan.launches[0].grid[0], plan.sm_percentage), (132, Some(50)));
}

#[test]
fn metrics_use_readings_and_each_other() {
    let spec = |objective: &str| {
        Files::new().spec(&cuda(&format!(
            "problem_size: 1\nparameters: {{t: [2, 4]}}\nobjective: {objective}\nmetrics:\n  GFLOP/s: 8 / time\n  \
             scaled: p['GFLOP/s'] * t\n  per_joule: 1 / energy\n  idle: 1 / registers"
        )))
    };
    let first = spec("GFLOP/s");
    let readings = [("registers".to_owned(), 0.0)].into();
    let metrics = first.metrics(point(&first.default_config()), Some(2.0), &readings);
    assert_eq!(format!("{metrics:?}"), r#"{"registers": 0.0, "GFLOP/s": 4.0, "scaled": 8.0}"#);
    assert_eq!(first.measuring.observers, [Observer::Energy]);
    assert!(first.objective_follows_time() && spec("time").objective_follows_time());
    for other in [
        "{minimize: GFLOP/s}",
        "{maximize: scaled}",
        "{maximize: time}",
        "{maximize: per_joule}",
        "[time, energy]",
    ] {
        assert!(!spec(other).objective_follows_time(), "{other}");
    }
}

#[test]
fn a_reference_is_built_where_the_restrictions_hold() {
    let built_at = |rest: &str| {
        let yaml =
            cuda(&format!("problem_size: 1\nparameters: {{a: [1, 2, 3], b: [1, 2]}}\n{rest}"));
        Files::new().spec(&yaml).reference_config(0).unwrap().0.to_vec()
    };
    assert_eq!(built_at("default: {a: 3}"), [2, 0]);
    assert_eq!(built_at("restrictions: [a * b > 3]"), [1, 1]);
    assert_eq!(built_at("restrictions: [a < 3]\ndefault: {a: 3, b: 2}"), [0, 1]);
}

#[test]
fn booleans_are_defined_unless_the_source_declares_them() {
    let cases = [
        ("// fast=True skips the check", true),
        ("bool on = True; int n = fast == True;", true),
        ("#if fast != True\n#endif", true),
        ("# define True 1", false),
        ("enum { False, True };", false),
        ("constexpr bool False = false, True = true;", false),
        ("struct True {};", false),
    ];
    for (source, is_defined) in cases {
        let files = Files::new();
        files.write("k.cu", source);
        let spec = files.spec(&cuda("problem_size: 1\nparameters: {fast: [true]}"));
        assert_eq!(defines(&spec).contains("True=1"), is_defined, "{source}");
    }
}

#[test]
fn the_stages_of_a_reference_take_what_they_do_not_state_from_verify() {
    let spec = Files::new().spec(&cuda(
        "parameters: {block_size_x: [32]}\nproblem_size: 640\n\
         arguments: [{name: o, type: f32, size: 1, output: true}, {name: n, type: i32, value: 1}]\n\
         verify: {reference: [{name: a, problem_size: 70}, b], grid: 3, block: 7, arguments: [o]}",
    ));
    let plan = spec.launch_plan(point(&spec.default_config()), Role::Reference).unwrap();
    let launches: Vec<_> =
        plan.launches.into_iter().map(|l| (l.grid[0], l.block[0], l.passed)).collect();
    assert_eq!(launches, [(10, 7, vec![0]), (3, 7, vec![0])]);
}

#[test]
fn sizes_may_use_the_shared_constants() {
    let labels = |sizes: &str| {
        let spec = Files::new().spec(&format!(
            "command: [echo]\nparameters: {{t: 1}}\nconstants: {{k: 4, f: k + 1}}\nsizes: {sizes}"
        ));
        spec.sizes().iter().map(|size| size.label.clone()).collect::<Vec<_>>()
    };
    assert_eq!(labels("{n: [k, 2 * k]}"), ["n=4", "n=8"]);
    assert_eq!(labels("[{n: 1}, {n: 2, f: k}]"), ["n=1,f=5", "n=2,f=4"]);
}

#[test]
fn a_metric_fails_its_trial_only_if_no_reading_suits_it() {
    let tried = |metrics: &str| {
        let spec = Files::new().spec(&format!(
            "command: [echo]\nparameters: {{t: 0}}\nmetrics: {{a: {{regex: 'a=(.*)'}}, {metrics}}}"
        ));
        spec.try_metrics(point(&spec.default_config())).map_err(|error| error.to_string())
    };
    assert_eq!(tried("small: log(1 - a), large: sqrt(a - 100), less: log(time - a)"), Ok(()));
    assert_eq!(tried("never: a / t"), Err("metric `a / t`: division by zero".into()));
}

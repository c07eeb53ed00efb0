use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn mistakes_are_refused_with_their_cause() {
    let files = Files::new();
    let cases = [
        ("tune_params: {}", "write `parameters`"),
        ("command: [echo]", "is for a command"),
        ("restrictions: [t < sm_count]", "the same on every GPU"),
        ("restrictions: [!t]", "as a tag"),
        ("shared_memory: time", "it is measured"),
        ("grid: 4", "give one or the other"),
        ("constants: {t: 1}", "both a constant and a parameter"),
        ("constants: {a: b, b: 1}", "only those above it"),
        ("constants: {time: 1}", "reserved"),
        ("default: {t: 3}", "not among the values"),
        ("sizes: {n: [1, 1]}", "given twice"),
        ("sizes: [{n: 1}, {m: 1}]", "gives no `m`"),
        ("timeout: 10", "with its unit; write 10s for seconds or 10m for minutes"),
        ("constants:\n  n: 1,500", "a number with no commas"),
        ("pipeline: [{name: k, grid: 1, grid_div_x: 2}]", "give one or the other"),
        ("iterations: 0", "from 1"),
        ("metrics: {speed: 1 / time}\nobjective: speed", "more or less"),
        ("objective: max_abs_error", "only with `verify`"),
        ("verify: {reference: plain}", "`output: true`"),
        ("arguments: [{name: a, type: flaot, size: 1}]", "did you mean `float`"),
        ("arguments: [{name: a, type: f32}]", "neither a `size` nor a `value`"),
        ("arguments: [{name: a, type: f32, size: 1, value: 1}]", "is for a buffer"),
        ("defines: {A: t // 2}", "starts a comment"),
        ("---\na: 1", "a second document"),
        ("constants: &a {b: *a}", "inside what it refers to"),
    ];
    for (addition, cause) in cases {
        files.refuses(
            &cuda(&format!("problem_size: 1\nparameters: {{t: [1, 2]}}\n{addition}")),
            cause,
        );
    }
    files.refuses(
        "kernel: {name: k, file: K.cu}\nproblem_size: 1\nparameters: {t: 1}",
        "did you mean `k.cu`",
    );
    files.refuses(
        "kernel: {name: k, file: k.c}\ncache: cold\nparameters: {t: 1}",
        "only a CUDA kernel",
    );
    files.refuses(
        "command: [echo]\nsizes: {n: [8, 16]}\nparameters: {t: [n // 2, n // 4]}",
        "cannot depend on `sizes`",
    );
}

#[test]
fn documents_that_expand_without_bound_are_refused() {
    let files = Files::new();
    let aliases: String = (1..20)
        .map(|at| format!("a{at}: &a{at} [{}]\n", format!("*a{},", at - 1).repeat(9)))
        .collect();
    files.refuses(&format!("a0: &a0 x\n{aliases}"), "aliases expand");
    files.refuses(&"- ".repeat(5000), "nests more than");
    files.refuses(&" ".repeat(5 << 20), "limit of 4 MiB");
    let constants: String = (0..100).map(|at| format!("  c{at}: \"'x' * 900000\"\n")).collect();
    files.refuses(
        &format!("command: [echo]\nparameters: {{t: 1}}\nconstants:\n{constants}"),
        "expand to more than",
    );
}

#[test]
fn anchors_merges_and_commas_in_calls_are_understood() {
    let spec = Files::new().spec(&cuda(
        "problem_size: [max(1, 2), 3]\nparameters: {a: range(1, 4), b: [2**i for i in range(1, 4)], c: range(2, 4)}\n\
         restrictions:\n  - lambda p: p['a'] > 1\n\
         arguments:\n  - &first {name: x, type: f64, size: min(5, 6)}\n  - {<<: *first, name: y}",
    ));
    assert_eq!(spec.sizes()[0].problem_size, [2, 3]);
    assert_eq!(
        spec.parameters.iter().map(|parameter| parameter.values.len()).collect::<Vec<_>>(),
        [3, 3, 2]
    );
    assert_eq!(spec.space(0).restrictions[0].slots(), [0]);
    assert_eq!(plan(&spec).arguments[1].data, plan(&spec).arguments[0].data);
}

const WHOLE: &str = "kernel: {name: 'k<t>', file: k.cu, options: [-I., '-D{t}']}
sizes: {n: [8, 16]}
constants: {m: n * 2, s: 'é'}
parameters: {block_size_x: range(32, 65, 32), t: [1, 2]}
restrictions: [t < m]
problem_size: [m, 2]
arguments:
  - &a {name: a, type: f32, size: m, fill: i % t, output: true}
  - {name: b, type: u8, size: 1, fill: {uniform: [0, 9]}, symbol: b}
verify: {reference: plain, atol: 1e-3}
metrics: {rate: m / time}
objective: {maximize: rate}
";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::with_cases(300) })]

    #[test]
    fn a_damaged_spec_loads_or_is_refused_at_a_place(
        edits in prop::collection::vec((0..400_usize, 0..6_usize, r#"([-:,\[\]{}()'"*&!|>#?é \n0-9]|\*a|<<){0,3}"#), 1..3),
    ) {
        let mut text: Vec<char> = WHOLE.chars().collect();
        for (at, removed, inserted) in edits {
            let at = at.min(text.len());
            text.splice(at..(at + removed).min(text.len()), inserted.chars());
        }
        match Files::new().load(&String::from_iter(text)) {
            Ok(Loaded { spec, .. }) => drop(spec.try_out(point(&spec.default_config()))),
            Err(error) => prop_assert!(error.to_string().contains("spec.yaml:"), "{error}"),
        }
    }
}

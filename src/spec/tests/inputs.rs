use super::*;

const SPEC: &str =
    "kernel: {name: k, file: src/k.cu, options: [-O3, -I, include, -include, forced.h]}
sizes: {n: [8]}
constants: {m: n * 2}
parameters: {block_size_x: [32], t: [1]}
problem_size: m
arguments: [{name: a, type: f32, size: m + t, output: true}, {name: b, type: u8, fill: b.bin}]
verify: {reference: plain}
";

fn project() -> Files {
    let files = Files::new();
    files.write("src/k.cu", "#if t > 5\n  # include \"../near.h\"\n#endif\n/* #include \"unused.h\" */\n#include <deep/far.h>\n#include <stdio.h>\n");
    files.write("include/deep/far.h", "#include \"beside.h\"");
    for name in ["near.h", "src/unused.h", "include/deep/beside.h", "forced.h", "b.bin"] {
        files.write(name, "x");
    }
    files
}

fn changed(before: &Spec, after: &Spec) -> Vec<String> {
    let old = before.inputs();
    after
        .inputs()
        .into_iter()
        .filter(|(name, digest)| old.get(name) != Some(digest))
        .map(|(name, _)| name)
        .collect()
}

#[test]
fn headers_are_found_in_every_branch_and_on_the_path() {
    let spec = project().spec(SPEC);
    let mut names: Vec<_> = spec.sources.iter().map(|source| source.name.as_str()).collect();
    names.sort_unstable();
    assert_eq!(
        names,
        ["forced.h", "include/deep/beside.h", "include/deep/far.h", "near.h", "src/k.cu"]
    );
    assert_eq!(recipe(&spec).options, ["-O3", "-Iinclude", "-include", "forced.h"]);
}

#[test]
fn a_computed_include_takes_every_name_that_it_could_have() {
    let files = Files::new();
    files.write("k.cu", "#define FIRST \"a.h\"\n#include VARIANT\n");
    for name in ["a.h", "b.h", "c.h"] {
        files.write(name, "");
    }
    let loaded =
        files.load(&cuda("problem_size: 1\nparameters: {VARIANT: [FIRST, '\"b.h\"']}")).unwrap();
    let names: Vec<_> = loaded.spec.sources.iter().map(|source| source.name.as_str()).collect();
    assert_eq!(names, ["k.cu", "b.h", "a.h"]);
    assert!(loaded.warnings.iter().any(|warning| warning.contains("takes its name from a macro")));
}

#[test]
fn each_change_is_named_and_the_space_is_none() {
    let files = project();
    let before = files.spec(SPEC);
    let cases: [(&str, &str, &[&str]); 9] = [
        ("-O3", "-O2", &["compiler options"]),
        ("m + t", "m + 2", &["argument a"]),
        ("n * 2", "n * 3", &["argument a", "launch geometry", "verification"]),
        ("plain}", "plain, atol: 1}", &["verification"]),
        ("sizes", "iterations: 3\nsizes", &["measuring"]),
        ("[8]", "[16, 8]", &[]),
        ("block_size_x: [32], t: [1]", "t: [2, 1], block_size_x: [32, 64]", &[]),
        ("f32, size: m + t", "float, size: (m+t)", &[]),
        ("sizes", "restrictions: [t > 0]\nstrategy: pso\ntimeout: 1s\nsizes", &[]),
    ];
    for (old, new, expected) in cases {
        assert_eq!(changed(&before, &files.spec(&SPEC.replace(old, new))), expected, "{new}");
    }
    files.write("near.h", "y");
    files.write("b.bin", "y");
    assert_eq!(changed(&before, &files.spec(SPEC)), ["argument b", "header near.h"]);
    assert!(
        changed(&before, &project().spec(SPEC)).is_empty(),
        "a moved directory keeps its results"
    );
}

#[test]
fn a_commands_listed_inputs_count() {
    let files = Files::new();
    let spec_with = |text: &str| {
        files.write("data/mesh", text);
        files.spec("command: [echo]\ninputs: [data]\nparameters: {x: [1]}")
    };
    assert_eq!(changed(&spec_with("old"), &spec_with("new")), ["file data/mesh"]);
}

#[test]
fn constants_fill_the_paths_in_options() {
    let yaml = SPEC
        .replace("-I, include, -include, forced.h", "'-I{dir}', -include, '{header}.h'")
        .replace("{m: n * 2}", "{m: n * 2, dir: 'include', header: 'forced'}");
    let files = project();
    assert!(changed(&files.spec(SPEC), &files.spec(&yaml)).is_empty());
    files.refuses(&yaml.replace("{dir}", "{t}"), "the same for every configuration");
}

#[test]
fn a_raw_string_hides_no_header() {
    let files = Files::new();
    files.write("k.cu", "auto s = R\"(\n/*\n)\";\n#include \"a.h\"\n");
    files.write("a.h", "");
    assert_eq!(files.spec(&cuda("problem_size: 1\nparameters: {t: 1}")).sources[1].name, "a.h");
}

#[test]
fn a_file_for_embed_is_sent_as_bytes_from_its_directory() {
    let files = Files::new();
    files.write("k.c", "char table[] = {\n#embed <table.bin>\n};");
    files.write("data/table.bin", "\0\r\n");
    let spec =
        files.spec("kernel: {name: k, file: k.c, options: [--embed-dir=data]}\nparameters: {t: 1}");
    let [file] = spec.embedded_files() else { panic!("{:?}", spec.embedded_files()) };
    assert_eq!((file.name.as_str(), &file.bytes[..]), ("data/table.bin", &b"\0\r\n"[..]));
    assert_eq!(recipe(&spec).options[0], "--embed-dir=data");
}

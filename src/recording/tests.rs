use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{Recording, load};
use crate::space::tests::spec_of;
use crate::spec::{Direction, Objective};
use crate::task::{Config, Outcome};

const HEADER: &str = r#"{"device_name": "A", "kernel_name": "k", "problem_size": "callable",
"tune_params_keys": ["x", "kind"], "tune_params": {"kind": ["NaN,}", "b"], "x": [1, 2, 4]},
"objective": ["time"], "cache": {"#;

const ENTRIES: &str = r#"
"1,b": {"x": 1, "kind": "b", "time": 2.5, "times": [2.0, 3.0], "compile_time": 500, "rate": 4},
"2,b": {"x": 2, "kind": "b", "time": "CompilationFailedConfig"},
"4,b": {"x": 4, "kind": "b", "__error__": "RuntimeFailedConfig"},
"1,NaN,}": {"x": 1, "kind": "NaN,}", "time": NaN, "times": [NaN, -Infinity]},
"8,b": {"time": 1, "rate": 10},"#;

fn read(bytes: impl AsRef<[u8]>) -> Result<Recording, String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    load(file.path()).map_err(|error| error.to_string())
}

fn closed() -> String {
    format!("{HEADER}{}}}\n}}", ENTRIES.trim_end_matches(','))
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_cache_gives_figures_and_both_kinds_of_error() {
    let recording = read(closed()).unwrap();
    let outcomes: Vec<_> = recording.entries.iter().map(|entry| entry.outcome).collect();
    use Outcome::*;
    assert_eq!(outcomes, [Ok, CompileFailed, LaunchFailed, Failed, Ok]);
    let first = &recording.entries[0];
    assert_eq!(
        (first.objective, first.compile_seconds, first.measure_seconds),
        (Some(2.5), 0.5, 0.005)
    );
    assert_eq!(first.metrics.keys().collect::<Vec<_>>(), ["rate"]);
    assert_eq!(recording.entries[4].config, Config::from_iter([3, 1]));
    assert_eq!(recording.parameters[1].values[0].to_string(), "NaN,}");
    assert_eq!((recording.device.as_str(), recording.name.as_str()), ("A", "k"));
}

#[test]
fn a_cache_reads_the_same_however_it_was_saved() {
    let text = closed();
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let names_last = format!(
        r#"{{"cache": {{{}}}, {}"#,
        ENTRIES.trim_end_matches(','),
        HEADER[1..].replace(r#", "cache": {"#, "}")
    );
    let files: [Vec<u8>; 7] = [
        format!("{HEADER}{ENTRIES}").into(),
        format!("{HEADER}{ENTRIES}\n}}}}").into(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        gzipped(&text),
        gzipped(&format!("{HEADER}{ENTRIES}")),
        utf16,
        names_last.into(),
    ];
    for (number, file) in files.iter().enumerate() {
        let recording = read(file).unwrap();
        assert_eq!(recording.entries, read(&text).unwrap().entries, "file {number}");
        assert!(recording.warnings.is_empty(), "file {number}");
    }
}

#[test]
fn a_cache_cut_anywhere_keeps_its_whole_entries() {
    let text = format!("{HEADER}{ENTRIES}");
    let ends: Vec<usize> = text.match_indices("},\n").map(|(at, _)| at + 1).collect();
    let ends: Vec<usize> = ends.into_iter().filter(|&end| end > HEADER.len()).collect();
    for cut in 0..text.len() - 1 {
        let whole = ends.iter().filter(|&&end| end <= cut).count();
        let loaded = read(&text[..cut]).map_or(0, |recording| recording.entries.len());
        assert_eq!(loaded, whole, "cut after {:?}", &text[..cut]);
    }
    assert!(read(&text[..text.len() - 9]).unwrap().warnings[0].contains("cut short"));
}

#[test]
fn the_direction_of_an_unknown_objective_follows_from_the_times() {
    let recording = read(closed().replace(r#"["time"]"#, r#""rate""#)).unwrap();
    assert_eq!(recording.objective.direction, Direction::Maximize);
    assert!(recording.warnings[0].contains("taking more as better"));
}

#[test]
fn t4_results_are_scaled_to_their_unit_and_sorted() {
    let recording = read(
        r#"{"results": [
        {"configuration": {"x": 8}, "invalidity": "correct", "correctness": 1, "objectives": ["time"],
         "times": {"compilation": 2, "runtimes": [0.5]}, "measurements": [{"name": "time", "value": 0.5}]},
        {"configuration": {"x": 2}, "invalidity": "timeout", "correctness": 0},
        {"configuration": {"x": 4}, "invalidity": "correct", "correctness": 0,
         "measurements": [{"name": "time", "value": 0.1}]}
        ], "metadata": {"timeunit": "seconds"}, "schema_version": "1.0.0"}"#,
    )
    .unwrap();
    let [fine, late, wrong] = &recording.entries[..] else { panic!() };
    assert_eq!(
        (fine.objective, &fine.samples[..], fine.compile_seconds),
        (Some(500.0), &[500.0][..], 2.0)
    );
    assert_eq!((fine.config.0[0], late.outcome), (2, Outcome::TimedOut));
    assert_eq!((wrong.outcome, wrong.objective), (Outcome::WrongOutput, None));
}

#[test]
fn other_files_are_named_for_what_they_are() {
    let gzip = gzipped(&closed());
    let mangled = closed().replace(r#""x": 2,"#, r#""x": 2"#);
    let cases: [(&[u8], &str); 10] = [
        (b"", "this file is empty"),
        (b"x,time\n1,2\n", "not JSON"),
        (b"PK\x03\x04", "a zip archive"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (br#"{"ConfigurationSpace": {}}"#, "a T1 spec"),
        (br#"{"results": [{"setup": 1}], "schema_version": "2.0.0"}"#, "version 2.0.0 of T4"),
        (br#"{"results": 3}"#, "`results` to be a list"),
        (HEADER.as_bytes(), "holds no results"),
        (&gzip[..gzip.len() / 2], "gzip data is damaged"),
        (mangled.as_bytes(), "at line 5 column"),
    ];
    for (bytes, expected) in cases {
        let message = read(bytes).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_prior_is_matched_by_names_and_values() {
    let recording = read(closed()).unwrap();
    let prior = |parameters: &[&str], name: &str, direction| {
        let objective = Objective { name: name.into(), direction };
        let prior = recording.prior_for(&spec_of(parameters, &[]).parameters, &objective)?;
        let listed = prior.0.into_iter().map(|(config, cost)| (config.0.to_vec(), cost));
        Ok::<Vec<_>, super::RecordingError>(listed.collect())
    };
    let parameters = ["new: [0, 1]", "x: [8.0, 2, 1]", "kind: ['c']"];
    let [one, two, eight] = [2, 1, 0].map(|at| vec![0, at, 0]);
    assert_eq!(
        prior(&parameters, "energy", Direction::Minimize).unwrap(),
        [(one.clone(), Some(2.5)), (two, None), (eight, Some(1.0))]
    );
    assert_eq!(prior(&parameters, "rate", Direction::Maximize).unwrap()[0], (one, Some(-4.0)));
    let refusal =
        |parameters| prior(parameters, "time", Direction::Minimize).unwrap_err().to_string();
    assert!(refusal(&["y: [1, 2]"]).contains("Its parameters are: x, kind"));
    assert!(refusal(&["x: [3, 5]"]).contains("a value that the spec does not list"));
}

#[test]
fn a_stated_direction_beats_the_name_and_the_times() {
    let objectives = |header: &str| {
        let recording = read(closed().replace(r#"["time"]"#, header)).unwrap();
        let all = recording.objectives().unwrap().into_iter();
        all.map(|each| (each.name, each.direction == Direction::Maximize)).collect::<Vec<_>>()
    };
    let (rate, time) = (|up| ("rate".to_owned(), up), |up| ("time".to_owned(), up));
    assert_eq!(objectives(r#""rate", "objective_higher_is_better": false"#), [rate(false)]);
    assert_eq!(objectives(r#""time", "objective_higher_is_better": {"time": true}"#), [time(true)]);
    let both = r#"["rate", "time"], "objective_higher_is_better": [false, true]"#;
    assert_eq!(objectives(both), [rate(false), time(true)]);
}

#[test]
fn a_direction_that_nothing_shows_is_not_guessed() {
    let cache = r#"{"tune_params_keys": ["x"], "objective": "score", "cache": {
        "1": {"time": 1, "score": 1}, "2": {"time": 2, "score": 3}, "3": {"time": 3, "score": 2}}}"#;
    let recording = read(cache).unwrap();
    assert!(recording.objectives().unwrap_err().to_string().contains("more or less of `score`"));
    let prior = |name: &str| {
        let objective = Objective { name: name.into(), direction: Direction::Maximize };
        recording.prior_for(&recording.parameters, &objective)
    };
    assert_eq!(prior("score").unwrap().0[1].1, Some(-3.0));
    assert!(prior("other").is_err());
}

use std::time::Duration;

use super::*;
use crate::spec::jobs::{JobSpec, from_file, from_table};

fn table(name: &str, content: impl AsRef<[u8]>, command: &str) -> Result<Vec<JobSpec>, String> {
    let files = Files::new();
    from_table(&files.write(name, content), &shlex::split(command).unwrap())
        .map_err(|error| error.to_string())
}

#[test]
fn each_line_is_a_job_with_its_settings() {
    let text = "\u{feff}#!/bin/sh\r\n\r\n  echo a  \r\n# note\r\necho '#ktune b' \\\r\n c #ktune gpus=2 timeout=10m retries=1 cpu='echo d'";
    let jobs = from_file(&Files::new().write("jobs.txt", text)).unwrap();
    assert_eq!(jobs.len(), 2);
    assert_eq!(jobs[0].command.words, ["/bin/sh", "-c", "echo a"]);
    assert_eq!(jobs[1].display, "echo '#ktune b'  c");
    assert_eq!(
        (jobs[1].gpus, jobs[1].timeout, jobs[1].retries),
        (Some(2), Some(Duration::from_secs(600)), Some(1))
    );
    assert_eq!(jobs[1].cpu_alternative.as_ref().unwrap().words[2], "echo d");
}

#[test]
fn a_bad_line_is_refused_at_its_number() {
    let cases = [
        ("b #ktune gpu=2", "did you mean `gpus`"),
        ("b #ktune timeout=5", "unit"),
        ("b #KTUNE: gpu=2", "did you mean `gpus`"),
        ("#ktune gpus=2", "own line"),
        ("#KTUNE gpus=2", "own line"),
        ("b \\", "nothing follows"),
    ];
    for (line, cause) in cases {
        let error = from_file(&Files::new().write("jobs.txt", format!("a\n{line}\n")))
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause) && error.contains("jobs.txt:2:"), "{error}");
    }
}

#[test]
fn a_table_gives_the_same_jobs_however_it_was_saved() {
    let command = "./run --tile={tile} {name}";
    let clean = table("t.csv", "tile,name\n32,é $x\n007,b\n", command).unwrap();
    assert_eq!(clean[0].command.words, ["./run", "--tile=32", "é $x"]);
    assert_eq!(clean[1].command.environment[0], ("KTUNE_PARAM_tile".into(), "007".into()));
    assert_eq!(clean[0].parameters[0].1, crate::expr::Value::Int(32));
    let utf16: Vec<u8> = "\u{feff}tile\tname\r\n32\té $x\r\n007\tb"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let forms: [(&str, &[u8]); 7] = [
        ("t.csv", ",tile,name\n0,32,é $x\n1,007,b\n".as_bytes()),
        ("t.csv", "\u{feff}Tile;NAME;\r\n\"32\";é $x ;\r\n;;\r\n007;b;\r\n\r\n".as_bytes()),
        ("t.csv", "sep=|\ntile|name\n32|é $x\n# note\n007|b".as_bytes()),
        ("t.csv", "tile, \"name\"\n32, \"é $x\"\n\n007, b".as_bytes()),
        ("t.txt", &utf16),
        ("t.yaml", "- {tile: 32, name: é $x}\n- {name: b, tile: 007}".as_bytes()),
        ("t.json", r#"[{"tile": 32, "name": "é $x"}, {"tile": "007", "name": "b"}]"#.as_bytes()),
    ];
    for (name, content) in forms {
        assert_eq!(
            table(name, content, command).as_ref(),
            Ok(&clean),
            "{}",
            String::from_utf8_lossy(content)
        );
    }
}

#[test]
fn lists_combine_and_settings_are_no_parameters() {
    let jobs = table("t.yaml", "a: [1, 2]\nb: [x, y]\nktune_gpus: 0", "p {a}{b}").unwrap();
    assert_eq!(
        jobs.iter().map(|job| job.display.as_str()).collect::<Vec<_>>(),
        ["p 1x", "p 1y", "p 2x", "p 2y"]
    );
    assert_eq!((jobs[3].gpus, jobs[3].parameters.len()), (Some(0), 2));
}

#[test]
fn an_ambiguous_table_is_refused() {
    let cases = [
        ("a;b\n0,5;1", "decimal comma"),
        ("Results\na,b\n1,2", "2 fields"),
        ("a,b\n1,2\na,b", "repeats the names"),
        ("a,b\n,2", "no value for `a`"),
        ("a,b\n1,\"2\n3,4\n", "never closed"),
        ("a,a\n1,2", "two columns"),
        (",a\nx,2", "a column with no name"),
        ("1,2\n3,4", "cannot name a column"),
        ("b\n1", "no column has that name"),
        ("a,ktune_gpu\n1,2", "did you mean `ktune_gpus`"),
    ];
    for (content, cause) in cases {
        let error = table("t.csv", content, "p {a}").unwrap_err();
        assert!(error.contains(cause) && error.contains("t.csv:"), "{error}");
    }
    assert!(table("t.csv", "a\n1", "bash -lc 'p {a}'").unwrap_err().contains("$KTUNE_PARAM_a"));
    assert!(table("t.csv", "a\n1", "sh -c 'p \"$1\"' sh {a}").is_ok());
}

#[test]
fn a_comment_does_not_swallow_the_next_job() {
    let text = "a # from C:\\data\\\nb '#' \\\nc #ktune gpus=2 \\\n retries=1\n";
    let jobs = from_file(&Files::new().write("jobs.txt", text)).unwrap();
    let found: Vec<_> = jobs.iter().map(|job| (job.display.as_str(), job.retries)).collect();
    assert_eq!(found, [("a # from C:\\data\\", None), ("b '#' c", Some(1))]);
}

#[test]
fn json_as_python_escapes_it_is_read() {
    let jobs = table("t.json", r#"[{"a": "\u00e9\ud83d\ude00 \\ud83d\\ude00"}]"#, "p {a}").unwrap();
    assert_eq!(jobs[0].command.words[1], r"é😀 \ud83d\ude00");
}

#[test]
fn settings_are_told_from_prose_however_their_mark_is_written() {
    let marks = ["#ktune:", "#ktune: ", "#KTUNE ", "# ktune ", "# Ktune : "];
    let lines = marks.map(|mark| format!("a {mark}gpus=2\n")).concat();
    let prose = "#KTUNE jobs\n#ktune: a sweep\nb # ktune: with rate=3\nc #ktunegpus=2 #éééé\n";
    let jobs = from_file(&Files::new().write("jobs.txt", lines + prose)).unwrap();
    let found: Vec<_> = jobs.iter().map(|job| (&job.display[..1], job.gpus)).collect();
    assert_eq!(found, [&[("a", Some(2)); 5][..], &[("b", None), ("c", None)]].concat());
}

//! The table of modules in `docs/architecture.md`, against the source.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use regex::Regex;

use crate::pages;

/// Each module's row, counted from the top.
fn rows() -> BTreeMap<String, usize> {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let table = page.split_once("## Modules").unwrap().1.lines();
    let cells =
        table.filter(|line| line.starts_with("| `")).filter_map(|row| row.split('|').nth(1));
    let modules = cells.enumerate().flat_map(|(row, cell)| {
        cell.split(',').map(move |name| (name.trim().replace('`', ""), row))
    });
    modules.collect()
}

/// The modules that follow `crate::`, alone or in braces.
fn imports(source: &str) -> Vec<&str> {
    let path = Regex::new(r"\bcrate::(\w+|\{[^;]*)").unwrap();
    let mut names = Vec::new();
    for found in path.captures_iter(source) {
        let mut depth = 0;
        let is_outer_comma = |c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && depth == 1
        };
        let items = found.get(1).unwrap().as_str().split(is_outer_comma);
        let is_not_in_a_name = |c: char| !c.is_alphanumeric() && c != '_';
        names.extend(
            items.filter_map(|item| item.split(is_not_in_a_name).find(|it| !it.is_empty())),
        );
    }
    names
}

#[test]
fn imports_point_down_the_layers() {
    assert_eq!(imports("use crate::{a::{b, c}, d}; crate::e::f(1, g)"), ["a", "d", "e"]);
    let rows = rows();
    let mut faults = Vec::new();
    for path in pages::files(Path::new("src"), "rs") {
        let own = Path::new(path.iter().nth(1).unwrap()).file_stem().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&own) {
            continue;
        }
        let row = rows.get(own).unwrap_or_else(|| panic!("the table lacks `{own}`"));
        let source = fs::read_to_string(&path).unwrap();
        for other in imports(&source).into_iter().filter(|&other| other != own) {
            let is_forbidden = own == "agent" && ["spec", "backend"].contains(&other);
            if is_forbidden || rows.get(other).is_none_or(|other_row| other_row <= row) {
                faults.push(format!("{} imports {other}", path.display()));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

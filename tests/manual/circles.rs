//! No files of `src/` import each other, directly, through re-exports or in a longer circle.
//!
//! Imports between a module and its own child do not count, and neither does test code.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::pages;

static USE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^\s*(?:pub(?:\(\w+\))? )?use ([^;]*);").unwrap());
static USE_TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+|[{},*]").unwrap());
static PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+(?:::\w+)+").unwrap());

/// The segments of a path, such as `["spec", "read"]`.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// The names that its `use` items bind, each with the path as it is written.
    bindings: BTreeMap<String, Segments>,
    /// Every path in its `use` items and in its code.
    paths: Vec<Segments>,
}

impl Module {
    fn parse(source: &str) -> Self {
        let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        let code: Vec<_> = code.filter(|line| !line.trim_start().starts_with("//")).collect();
        let code = code.join("\n");
        let mut module = Self::default();
        for item in USE.captures_iter(&code) {
            module.add_use(&item[1]);
        }
        for path in PATH.find_iter(&USE.replace_all(&code, "")) {
            module.paths.push(path.as_str().split("::").map(String::from).collect());
        }
        module
    }

    fn add_use(&mut self, tree: &str) {
        let mut tokens = USE_TOKEN.find_iter(tree).map(|token| token.as_str()).chain([","]);
        // `open_braces` holds the length of the path at each brace that is still open.
        let (mut path, mut open_braces, mut name) = (Segments::new(), Vec::new(), None);
        while let Some(token) = tokens.next() {
            match token {
                "{" => {
                    open_braces.push(path.len());
                    name = None;
                }
                "," | "}" => {
                    if let Some(name) = name.take() {
                        self.bindings.insert(name, path.clone());
                        self.paths.push(path.clone());
                    }
                    if token == "}" {
                        open_braces.pop();
                    }
                    path.truncate(open_braces.last().copied().unwrap_or(0));
                }
                "as" => name = tokens.next().map(String::from),
                "self" => name = path.last().cloned(),
                _ => {
                    path.push(token.into());
                    name = Some(token.into());
                }
            }
        }
    }
}

struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    /// Takes each file's path below `src/` and its text.
    fn parse(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut modules = BTreeMap::new();
        for (path, source) in files {
            let segments = path.trim_end_matches(".rs").split('/');
            let name: Segments =
                segments.filter(|it| !["mod", "lib"].contains(it)).map(String::from).collect();
            if !name.iter().any(|segment| segment == "tests") {
                modules.insert(name, Module::parse(&source));
            }
        }
        Self(modules)
    }

    /// The module that defines what this path means in the module `start`.
    fn resolve(&self, start: &[String], path: &[String]) -> Segments {
        let mut module = start.to_vec();
        for (at, segment) in path.iter().enumerate() {
            let child = [&module[..], &path[at..=at]].concat();
            let binding = self.0.get(&module).and_then(|found| found.bindings.get(segment));
            match (segment.as_str(), binding) {
                ("self", _) => {}
                ("crate", _) => module.clear(),
                ("super", _) => drop(module.pop()),
                _ if self.0.contains_key(&child) => module = child,
                // `use csv;` and `use anyhow::anyhow;` name another crate.
                (_, Some(target)) if target[0] != *segment => {
                    return self.resolve(&module, &[&target[..], &path[at + 1..]].concat());
                }
                _ => break,
            }
        }
        module
    }

    fn imports(&self, name: &Segments) -> BTreeSet<Segments> {
        let is_parent = |a: &Segments, b: &Segments| b.split_last().is_some_and(|it| it.1 == a);
        let targets = self.0[name].paths.iter().map(|path| self.resolve(name, path));
        targets
            .filter(|target| target != name && self.0.contains_key(target))
            .filter(|target| !is_parent(name, target) && !is_parent(target, name))
            .collect()
    }

    /// The groups of modules in which each one imports all the others, directly or not.
    fn circles(&self) -> BTreeSet<Vec<String>> {
        let imports: BTreeMap<_, _> = self.0.keys().map(|it| (it, self.imports(it))).collect();
        let reachable_from = |start: &Segments| {
            let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(&imports[start]));
            while let Some(next) = pending.pop() {
                if found.insert(next) {
                    pending.extend(&imports[next]);
                }
            }
            found
        };
        let reachable: BTreeMap<_, _> = self.0.keys().map(|it| (it, reachable_from(it))).collect();
        let groups = reachable.iter().map(|(start, others)| {
            let members = others.iter().filter(|other| reachable[*other].contains(start));
            members.map(|member| member.join("::")).collect::<Vec<_>>()
        });
        groups.filter(|group| !group.is_empty()).collect()
    }
}

fn circles_in(files: &[(&str, &str)]) -> Vec<String> {
    let files = files.iter().map(|&(path, source)| (path.into(), source.into()));
    Crate::parse(files).circles().iter().map(|circle| circle.join(" ")).collect()
}

#[test]
fn circles_are_found_through_re_exports_and_paths_in_code() {
    let files = [
        ("m/mod.rs", "mod a;\nmod b;\npub use b::{Other, Inner as B};\npub struct Shared;"),
        ("m/a.rs", "use super::{\n    Shared, B,\n};"),
        ("m/b.rs", "use crate::n::{self};\nfn f() { n::g() }"),
        ("n.rs", "fn g() { crate::m::a::h() }"),
    ];
    assert_eq!(circles_in(&files), ["m::a m::b n"]);
    let without_the_last = [files[0], files[1], files[2], ("n.rs", "// crate::m::a::h()")];
    assert!(circles_in(&without_the_last).is_empty());
}

#[test]
fn no_files_import_each_other() {
    let files = pages::files(Path::new("src"), "rs").into_iter().map(|path| {
        let name = path.strip_prefix("src").unwrap().to_string_lossy().into_owned();
        (name, fs::read_to_string(path).unwrap())
    });
    let circles = Crate::parse(files).circles();
    assert!(circles.is_empty(), "move what they share to a file of its own: {circles:#?}");
}

//! Gathers a kernel's sources and every header of the user's that they may include.
//!
//! The scan ignores conditionals, since any configuration may take any branch.

use std::path::{Component, Path, PathBuf};

use indexmap::IndexMap;

use super::scan::{self, Scan};
use crate::spec::SourceFile;
use crate::spec::text::read_source;

const MOST_FILES: usize = 4096;
const MOST_MIB: u64 = 16;

#[derive(Default)]
pub struct Sources {
    /// By absolute path, with no `..`.
    files: IndexMap<PathBuf, String>,
    bytes: u64,
    /// Where headers are looked for after the directory of the file that includes them.
    directories: Vec<PathBuf>,
    /// Whether some `#include` takes its name from a macro.
    pub has_computed_include: bool,
}

/// Removes `.` and `..` by the letter, as they will act in the copy that a node compiles.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            Component::CurDir => {}
            _ => normal.push(component),
        }
    }
    normal
}

/// Whether a directory is a toolchain's, which each node has for itself.
pub fn is_system_directory(directory: &Path) -> bool {
    ["/usr/include", "/usr/local/include", "/usr/lib"]
        .iter()
        .any(|root| directory.starts_with(root))
        || ["cuda_runtime.h", "CL/cl.h"].iter().any(|mark| directory.join(mark).exists())
}

impl Sources {
    pub fn search_in(&mut self, directory: &Path) {
        self.directories.push(normalize(directory));
    }

    /// Reads a file, and returns the path that it is known by.
    pub fn add(&mut self, path: &Path) -> Result<PathBuf, String> {
        let known = normalize(path);
        if self.files.contains_key(&known) {
            return Ok(known);
        }
        let text =
            read_source(path, MOST_MIB).map_err(|cause| format!("{}: {cause}", known.display()))?;
        self.bytes += text.len() as u64;
        if self.files.len() >= MOST_FILES || self.bytes > MOST_MIB << 20 {
            return Err(format!(
                "the sources and headers exceed {MOST_FILES} files or {MOST_MIB} MiB; name a large \
                 library's directory with -isystem, so that each node reads it in place"
            ));
        }
        self.files.insert(known.clone(), text);
        Ok(known)
    }

    /// The file that a name means when it is looked for in a directory and then on the path.
    pub fn find(&self, directory: &Path, name: &str) -> Option<PathBuf> {
        self.matches(directory, name).next()
    }

    fn matches<'a>(&'a self, directory: &'a Path, name: &'a str) -> impl Iterator<Item = PathBuf> {
        let directories =
            [directory].into_iter().chain(self.directories.iter().map(PathBuf::as_path));
        let files =
            directories.map(move |directory| directory.join(name)).filter(|path| path.is_file());
        files.filter(move |path| {
            !(name.starts_with('/') && path.parent().is_some_and(is_system_directory))
        })
    }

    /// Adds what the files include, and so on. A computed include may be any of `macro_values`,
    /// or any name in quotes or angle brackets in a `#define`.
    pub fn follow_includes(&mut self, macro_values: &[String]) -> Result<(), String> {
        let mut guesses = macro_values.to_vec();
        let (mut scanned, mut computed_in) = (0, Vec::new());
        while scanned < self.files.len() {
            while let Some((path, text)) = self.files.get_index(scanned) {
                let directory = path.parent().unwrap_or(path).to_owned();
                let scan = Scan::of(text.as_bytes());
                guesses.extend(defined_file_names(text));
                scanned += 1;
                self.add_matches(&directory, &scan.includes)?;
                computed_in.extend(scan.computes_include.then_some(directory));
            }
            for directory in &computed_in {
                self.add_matches(directory, &guesses)?;
            }
        }
        self.has_computed_include |= !computed_in.is_empty();
        Ok(())
    }

    /// Takes every match, not just the first: which one a compiler picks depends on the brackets.
    fn add_matches(&mut self, directory: &Path, names: &[String]) -> Result<(), String> {
        for name in names {
            let name = name.trim_matches(['"', '<', '>']);
            for path in self.matches(directory, name).collect::<Vec<_>>() {
                // `#include <vector>` may well lie beside a program called `vector`.
                if path.extension().is_some() || read_source(&path, MOST_MIB).is_ok() {
                    self.add(&path)?;
                }
            }
        }
        Ok(())
    }

    pub fn files(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.files.iter().map(|(path, text)| (path.as_path(), text.as_str()))
    }

    /// The deepest directory that holds all files and each search directory that has one of them.
    pub fn common_root(&self) -> PathBuf {
        let holds_all =
            |directory: &&Path| self.files.keys().all(|path| path.starts_with(directory));
        let mut ancestors = self.files.keys().take(1).flat_map(|first| first.ancestors().skip(1));
        let deepest = ancestors.find(holds_all).unwrap_or(Path::new("/"));
        let above = self.directories.iter().map(PathBuf::as_path).filter(holds_all);
        above.min_by_key(|directory| directory.as_os_str().len()).unwrap_or(deepest).into()
    }

    pub fn into_files(self) -> Vec<SourceFile> {
        let root = self.common_root();
        let files = self.files.into_iter();
        files
            .map(|(path, text)| SourceFile {
                name: name_within(&root, &path).unwrap_or_default(),
                text,
            })
            .collect()
    }
}

pub fn name_within(root: &Path, path: &Path) -> Option<String> {
    let name = normalize(path).strip_prefix(root).ok()?.to_string_lossy().into_owned();
    Some(if name.is_empty() { ".".into() } else { name })
}

/// The words of its `#define`s that may be a file's name.
fn defined_file_names(source: &str) -> Vec<String> {
    let code = scan::code(source);
    let bodies = code.lines().filter_map(|line| {
        line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("define")
    });
    let words = bodies.flat_map(|body| body.split(['"', '<', '>', '(', ')', ' ', '\t']));
    words.filter(|word| word.contains('.')).map(str::to_owned).collect()
}

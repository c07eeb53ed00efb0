//! Gathers a kernel's sources and every header of the user's that they may include.
//!
//! The scan ignores conditionals, since any configuration may take any branch.

use std::path::{Component, Path, PathBuf};

use indexmap::IndexMap;

use super::SourceFile;
use super::text::read_source;

const MOST_FILES: usize = 4096;
const MOST_MIB: u64 = 16;

#[derive(Default)]
pub struct Sources {
    /// By absolute path, with no `..`.
    files: IndexMap<PathBuf, String>,
    bytes: u64,
    /// Where headers are looked for after the directory of the file that includes them.
    directories: Vec<PathBuf>,
    scanned: usize,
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
        let mut computed_in = Vec::new();
        while self.scanned < self.files.len() {
            while let Some((path, text)) = self.files.get_index(self.scanned) {
                let directory = path.parent().unwrap_or(path).to_owned();
                let directives = Directives::of(text);
                self.scanned += 1;
                self.add_matches(&directory, &directives.included)?;
                guesses.extend(directives.defined);
                computed_in.extend(directives.has_computed.then_some(directory));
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

    /// The deepest directory that holds all files.
    fn root(&self) -> &Path {
        let directories = self.files.keys().take(1).flat_map(|first| first.ancestors().skip(1));
        let mut shared = directories
            .filter(|directory| self.files.keys().all(|path| path.starts_with(directory)));
        shared.next().unwrap_or(Path::new("/"))
    }

    /// The deepest directory that holds all files and each search directory that has one of them.
    pub fn common_root(&self) -> PathBuf {
        let root = self.root();
        let above = self
            .directories
            .iter()
            .map(PathBuf::as_path)
            .filter(|directory| root.starts_with(directory));
        above.min_by_key(|directory| directory.as_os_str().len()).unwrap_or(root).into()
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

#[derive(Default)]
struct Directives {
    included: Vec<String>,
    defined: Vec<String>,
    has_computed: bool,
}

impl Directives {
    fn of(source: &str) -> Self {
        let mut found = Self::default();
        for line in without_comments(source).lines() {
            let Some(directive) = line.trim_start().strip_prefix('#').map(str::trim_start) else {
                continue;
            };
            let include = ["include_next", "include", "import"]
                .iter()
                .find_map(|word| directive.strip_prefix(word));
            match include.map(str::trim_start) {
                Some(name) if name.starts_with(['"', '<']) => {
                    found.included.extend(name[1..].split(['"', '>']).next().map(str::to_owned));
                }
                Some(_) => found.has_computed = true,
                // `#if __has_include("x.h")` must see the same files on every node.
                None if directive.contains("__has_include") => {
                    found.included.extend(file_names(directive))
                }
                None if directive.starts_with("define") => {
                    found.defined.extend(file_names(directive))
                }
                None => {}
            }
        }
        found
    }
}

fn file_names(line: &str) -> impl Iterator<Item = String> {
    line.split(['"', '<', '>', '(', ')', ' ', '\t'])
        .filter(|word| word.contains('.'))
        .map(str::to_owned)
}

/// C source with continued lines joined and a space in place of each comment.
pub fn without_comments(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace("\\\n", "");
    let mut code = String::with_capacity(source.len());
    let mut rest = source.as_str();
    while let Some(at) = rest.find(['/', '"', '\'']) {
        code.push_str(&rest[..at]);
        rest = &rest[at..];
        let length = if let Some(comment) = rest.strip_prefix("/*") {
            code.push(' ');
            comment.find("*/").map_or(rest.len(), |end| end + 4)
        } else if rest.starts_with("//") {
            rest.find('\n').unwrap_or(rest.len())
        } else {
            let length = if rest.starts_with('/') { 1 } else { literal_length(rest) };
            code.push_str(&rest[..length]);
            length
        };
        rest = &rest[length..];
    }
    code + rest
}

/// The length of the string or character that starts here; 1 if its line does not close it.
pub fn literal_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut at = 1;
    while let Some(&byte) = bytes.get(at).filter(|&&byte| byte != b'\n') {
        if Some(&byte) == bytes.first() {
            return at + 1;
        }
        at += if byte == b'\\' { 2 } else { 1 };
    }
    1
}

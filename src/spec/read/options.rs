//! Reads compiler options, and finds the files and directories that they name.

use std::path::{Path, PathBuf};

use super::reader::Reader;
use crate::spec::error::Checked;
use crate::spec::source::gather::{Sources, is_system_directory, name_within, normalize};
use crate::spec::template::Template;
use crate::spec::yaml::Yaml;

pub enum CompilerOption {
    Word(Template),
    /// Its headers travel with the sources.
    HeaderDirectory(PathBuf),
    ForcedHeader(PathBuf),
}

const HEADER_DIRECTORY: &[&str] = &["-I", "--include-path", "--include-directory", "-iquote"];
const FORCED_HEADER: &[&str] = &["-include", "--pre-include"];
const LINKED: &[&str] = &["a", "o", "so", "c", "cc", "cpp", "cxx", "cu"];

/// Also adds what the options name to the sources, and their macros' values to `macro_values`.
pub fn read(
    reader: &mut Reader,
    list: &[Yaml],
    sources: &mut Sources,
    macro_values: &mut Vec<String>,
) -> Checked<Vec<CompilerOption>> {
    let mut words = Vec::new();
    for node in list {
        words.extend(split(node)?.into_iter().map(|word| (node, word)));
    }
    let (mut options, mut forced) = (Vec::new(), Vec::new());
    let (mut own_library_directories, mut libraries) = (Vec::new(), Vec::new());
    let mut words = words.into_iter();
    while let Some((node, word)) = words.next() {
        let mut operand = |reader: &mut Reader, flags: &[&str]| {
            let rest = flags.iter().find_map(|flag| word.strip_prefix(flag))?;
            let missing = || node.flaw(format!("`{word}` needs a path after it"));
            let path = match rest.strip_prefix('=').unwrap_or(rest).trim() {
                "" => words.next().map(|(_, next)| next).ok_or_else(missing),
                joined => Ok(joined.to_owned()),
            };
            Some(path.and_then(|path| with_constants(reader, node, &path)))
        };
        let absolute = |flag: &str, path: &Path| {
            CompilerOption::Word(Template::text(format!("{flag}{}", path.display())))
        };
        if let Some(name) = operand(reader, HEADER_DIRECTORY) {
            let directory = reader.directory.join(name?);
            if is_system_directory(&directory) {
                options.push(absolute("-I", &directory));
            } else if directory.is_dir() {
                sources.search_in(&directory);
                options.push(CompilerOption::HeaderDirectory(directory));
            } else {
                reader
                    .warnings
                    .push(node.flaw(format!("{} is not a directory here", directory.display())));
                options.push(absolute("-I", &directory));
            }
        } else if let Some(name) = operand(reader, FORCED_HEADER) {
            forced.push((node, name?));
        } else if let Some(name) = operand(reader, &["-isystem"]) {
            options.push(absolute("-isystem", &normalize(&reader.directory.join(name?))));
        } else if let Some(name) = operand(reader, &["-L"]) {
            let name = name?;
            let directory = normalize(&reader.directory.join(&name));
            options.push(absolute("-L", &directory));
            if Path::new(&name).is_relative() || directory.starts_with(&reader.directory) {
                own_library_directories.push(directory);
            }
        } else {
            let template = reader.template(node, &word, false)?;
            let word = template.as_text().unwrap_or(&word);
            if let Some(path) = linked_file(&reader.directory, word) {
                reader.watch(node, &path)?;
                options.push(absolute("", &path));
                continue;
            }
            libraries.extend(word.strip_prefix("-l").map(|name| (node, name.to_owned())));
            macro_values.extend(word.split_once('=').map(|(_, value)| value.to_owned()));
            options.push(CompilerOption::Word(template));
        }
    }
    for (node, name) in libraries {
        for file in ["so", "a"].map(|extension| format!("lib{name}.{extension}")) {
            let paths = own_library_directories.iter().map(|directory| directory.join(&file));
            paths.filter(|path| path.is_file()).try_for_each(|path| reader.watch(node, &path))?;
        }
    }
    for (node, name) in forced {
        match sources.find(&reader.directory, &name) {
            Some(path) => options.push(CompilerOption::ForcedHeader(
                sources.add(&path).map_err(|cause| node.flaw(cause))?,
            )),
            None => options
                .extend(["-include", &name].map(|word| CompilerOption::Word(Template::text(word)))),
        }
    }
    Ok(options)
}

fn with_constants(reader: &mut Reader, node: &Yaml, path: &str) -> Checked<String> {
    reader.template(node, path, false)?.as_text().map(str::to_owned).ok_or_else(|| {
        node.flaw("this path must be the same for every configuration and size")
            .help("to choose a header by a parameter, write `#include NAME` in the source")
    })
}

fn linked_file(directory: &Path, word: &str) -> Option<PathBuf> {
    let path = normalize(&directory.join(word));
    (LINKED.contains(&path.extension()?.to_str()?) && path.is_file()).then_some(path)
}

/// `-O3 -g` and `-I dir` are two words, but `-DT=unsigned int` and `-Imy/own dir` are one.
fn split(node: &Yaml) -> Checked<Vec<String>> {
    let text = node
        .text()
        .map_err(|flaw| flaw.help("put an option that has a `{name}` in quotes"))?
        .trim();
    let first = text.split(' ').next().unwrap_or_default();
    if !text.contains(" -")
        && (first == text || !first.starts_with('-') || first.contains(['=', '/']))
    {
        return Ok(vec![text.to_owned()]);
    }
    shlex::split(text).ok_or_else(|| node.flaw("a quote is never closed"))
}

/// The words to compile with, once it is known where the sources' root is.
pub fn finish(options: Vec<CompilerOption>, sources: &Sources) -> Vec<Template> {
    let root = sources.common_root();
    let words = options.into_iter().flat_map(|option| match option {
        CompilerOption::Word(word) => vec![word],
        // One outside the root gave no header.
        CompilerOption::HeaderDirectory(directory) => Vec::from_iter(
            name_within(&root, &directory).map(|name| Template::text(format!("-I{name}"))),
        ),
        CompilerOption::ForcedHeader(path) => {
            vec![
                Template::text("-include"),
                Template::text(name_within(&root, &path).unwrap_or_default()),
            ]
        }
    });
    words.collect()
}

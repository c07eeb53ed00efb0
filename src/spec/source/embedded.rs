//! Finds the files that a source may embed, with `#embed` or the assembler's `.incbin` and
//! `.include`.
//!
//! A macro usually builds the assembler's directive, so the names are taken from every line that
//! has a directive or uses such a macro.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::scan::{self, has_embed_directive, words};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EmbeddedFile {
    /// Relative, like a source's name. A file with an absolute path is not sent: each node reads
    /// it.
    pub name: String,
    /// The directory, named like a source, from which the directive finds the file.
    pub base: String,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// The pieces of text that may be an embedded file's name, or a part of one.
pub fn names<'a>(sources: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    if !sources.clone().any(has_embed_directive) {
        return Vec::new();
    }
    let code: Vec<_> = sources.map(scan::code).collect();
    let lines = code.iter().flat_map(|code| code.lines());
    let definitions: Vec<_> = lines.clone().filter(|line| defined(line).is_some()).collect();
    let mut embedding: Vec<&str> = Vec::new();
    let embeds = |line: &str, macros: &[&str]| {
        has_embed_directive(line) || words(line).any(|word| macros.contains(&word))
    };
    while let Some(name) = definitions.iter().find_map(|line| {
        defined(line).filter(|name| !embedding.contains(name) && embeds(line, &embedding))
    }) {
        embedding.push(name);
    }
    let mut found: Vec<_> = lines.filter(|line| embeds(line, &embedding)).collect();
    // The macros that those lines use may hold the names.
    let mut unused = definitions;
    let mut next = 0;
    while let Some(&line) = found.get(next) {
        let is_used = |definition: &mut &str| words(line).any(|w| Some(w) == defined(definition));
        found.extend(unused.extract_if(.., is_used));
        next += 1;
    }
    let pieces = found.iter().flat_map(|line| line.split(['"', '<', '>']).skip(1));
    let pieces = pieces.map(|piece| piece.trim_end_matches('\\')).filter(|piece| !piece.is_empty());
    let mut names: Vec<_> = pieces.map(str::to_owned).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// The file with this name. Failing that, the files whose names start with it and end with another
/// of the `names`, as `"table_" STR(size) ".bin"` gives.
pub fn files(base: &Path, name: &str, names: &[String]) -> Vec<PathBuf> {
    if base.join(name).is_file() {
        return vec![base.join(name)];
    }
    let (directory, start) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
    let entries = base.join(directory).read_dir().into_iter().flatten().flatten();
    let matching = entries.filter(|entry| {
        let file = entry.file_name();
        let rest = file.to_str().and_then(|file| file.strip_prefix(start)).unwrap_or_default();
        names.iter().any(|end| end.contains('.') && rest.ends_with(end)) && !name.is_empty()
    });
    let mut files: Vec<_> = matching.map(|entry| entry.path()).filter(|p| p.is_file()).collect();
    files.sort();
    files
}

fn defined(line: &str) -> Option<&str> {
    words(line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("define")?).next()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finds(source: &str, name: &str) -> bool {
        names([source].into_iter()).iter().any(|found| found == name)
    }

    #[test]
    fn names_are_found_through_macros() {
        for source in [
            r#"asm("t: .incbin \"a b.bin\"\n");"#,
            r#".include "a b.bin""#,
            "# embed <a b.bin> limit(4)",
            "#define A(f) asm(\".incbin \\\"\" f \"\\\"\")\n#define B A\nB(\"a b.bin\");",
            "#define NAME \"a b.bin\"\n#define TABLE NAME\nINCBIN(t, TABLE);",
        ] {
            assert!(finds(source, "a b.bin"), "{source}");
        }
    }

    #[test]
    fn other_files_that_the_source_names_are_left_out() {
        let source = "#define OUT \"out\"\nINCBIN(t, \"in\");\nf = fopen(OUT);\n// .incbin \"out\"";
        assert!(finds(source, "in") && !finds(source, "out"));
        assert!(!finds("a.include(\"out\"); int embed = \"out\";", "out"));
    }
}

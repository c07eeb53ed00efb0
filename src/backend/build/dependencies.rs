//! The files that compilers, assemblers and linkers say they have read, and their contents.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::task::Digest;

/// Larger files, such as a vendor's libraries, are identified by size and modification time.
pub const LARGEST_READ: u64 = 16 << 20;

/// Digests of files, each read again only when its stamp has changed.
#[derive(Default)]
pub struct Contents(FxHashMap<PathBuf, (Digest, Digest)>);

impl Contents {
    pub fn of(&mut self, path: &Path) -> Digest {
        let now = stamp(path);
        if let Some((_, digest)) = self.0.get(path).filter(|(then, _)| *then == now) {
            return *digest;
        }
        let digest = content_digest(path);
        self.0.insert(path.to_owned(), (now, digest));
        digest
    }
}

/// A file that is missing, unreadable or too large gets the digest of its stamp.
pub fn content_digest(path: &Path) -> Digest {
    read_small(path).map_or_else(|| stamp(path), |bytes| Digest::of_bytes(&bytes))
}

pub fn read_small(path: &Path) -> Option<Vec<u8>> {
    // Opening a pipe or a device could block for ever.
    fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= LARGEST_READ)?;
    fs::read(path).ok()
}

/// A digest of the file's size and modification time. The file is not read.
pub fn stamp(path: &Path) -> Digest {
    Digest::of(&fs::metadata(path).ok().map(|file| (file.len(), file.mtime(), file.mtime_nsec())))
}

/// Identifies a program by its size and first 64 KiB, which contain the build id.
pub fn identify_program(path: &Path) -> Digest {
    let identify = || {
        let file = fs::File::open(path).ok()?;
        let (length, mut start) = (file.metadata().ok()?.len(), Vec::new());
        file.take(64 << 10).read_to_end(&mut start).ok()?;
        Some((length, Digest::of_bytes(&start)))
    };
    Digest::of(&identify())
}

/// The prerequisites in the rules for `make` that `cc -MD` and `as --MD` write.
pub fn in_make_rules(rules: &str) -> Vec<PathBuf> {
    let mut names = vec![String::new()];
    let joined = rules.replace("\\\n", " ");
    for (_, prerequisites) in joined.lines().filter_map(|line| line.split_once(": ")) {
        let mut letters = prerequisites.chars().chain([' ']).peekable();
        while let Some(letter) = letters.next() {
            let escaped = match letter {
                '\\' => letters.next_if(|next| matches!(next, ' ' | '\t' | '#' | ':')),
                '$' => letters.next_if_eq(&'$'),
                _ => None,
            };
            match (escaped, names.last_mut()) {
                (None, _) if letter.is_ascii_whitespace() => names.push(String::new()),
                (_, name) => name.into_iter().for_each(|name| name.push(escaped.unwrap_or(letter))),
            }
        }
    }
    names.into_iter().filter(|name| !name.is_empty()).map(PathBuf::from).collect()
}

/// The files in the output of `ldd`, or of a linker with `--trace` and `--verbose`. The layout
/// differs between linkers and releases, so every part of a line that names a file is used.
pub fn in_link_trace(trace: &str, directory: &Path) -> Vec<PathBuf> {
    let parts = trace.lines().flat_map(|line| {
        let opened = line.strip_suffix(" succeeded").and_then(|line| line.split_once(" to open "));
        let parts = line.split(['(', ')']).map(|part| part.rsplit("=> ").next().unwrap_or(part));
        parts.chain([line]).chain(opened.map(|(_, path)| path)).map(str::trim)
    });
    let mut files: Vec<_> = parts.filter(|part| !part.is_empty()).map(PathBuf::from).collect();
    files.sort_unstable();
    files.dedup();
    files.retain(|file| directory.join(file).is_file());
    files
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::build::sources::write_below;

    #[test]
    fn escaped_names_in_rules_are_read() {
        let rules = "a.o: a.c /x/a\\ b.h \\\n c$$d\\#.h\nc.h:\nb.o: e\\f\n";
        let expected = ["a.c", "/x/a b.h", "c$d#.h", "e\\f"];
        assert_eq!(in_make_rules(rules), expected.map(PathBuf::from));
    }

    #[test]
    fn each_linkers_layout_is_read() {
        let root = tempfile::tempdir().unwrap();
        write_below(root.path(), "my lib/libx.a", "").unwrap();
        for line in [
            "my lib/libx.a",
            "-lx (my lib/libx.a)",
            "(my lib/libx.a)x.o",
            "my lib/libx.a(x.o)",
            "attempt to open my lib/libx.a succeeded",
            "\tlibx.a => my lib/libx.a (0x00007f)",
        ] {
            let trace = format!("ld: mode elf_x86_64\n{line}\nattempt to open liby.a failed");
            assert_eq!(in_link_trace(&trace, root.path()), [Path::new("my lib/libx.a")], "{line}");
        }
    }
}

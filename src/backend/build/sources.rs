//! Puts a spec's sources on this node's disk.

use std::path::{Component, Path};
use std::{fs, io};

use crate::spec::Spec;

/// Writes each source under its name. A name that would leave the directory is refused.
pub fn write_sources(spec: &Spec, directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    for source in &spec.sources {
        write_below(directory, &source.name, &source.text)?;
    }
    for file in spec.embedded_files().iter().filter(|file| !file.name.starts_with('/')) {
        write_below(directory, &file.name, &file.bytes)?;
        // The directive's path may lead through this directory with `..`.
        if stays_below(&file.base) {
            fs::create_dir_all(directory.join(&file.base))?;
        }
    }
    Ok(())
}

pub(super) fn stays_below(name: &str) -> bool {
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    Path::new(name).file_name().is_some() && Path::new(name).components().all(is_plain)
}

pub fn write_below(directory: &Path, name: &str, text: impl AsRef<[u8]>) -> io::Result<()> {
    if !stays_below(name) {
        let message = format!("the source name {name:?} is outside the sources' directory");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    let path = directory.join(name);
    fs::create_dir_all(path.parent().unwrap_or(directory))?;
    fs::write(path, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_leave_the_directory() {
        let root = tempfile::tempdir().unwrap();
        let inside = root.path().join("inside");
        let outside = root.path().join("outside.h");
        for name in ["../outside.h", "a/../../outside.h", outside.to_str().unwrap(), "", "."] {
            assert!(write_below(&inside, name, "").is_err(), "{name}");
        }
        assert!(!outside.exists());
        write_below(&inside, "a/b.h", "text").unwrap();
        assert_eq!(fs::read_to_string(inside.join("a/b.h")).unwrap(), "text");
    }
}

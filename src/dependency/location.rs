//! Records a path so that it is recognised after its project has moved.

use std::path::{Component, Path, PathBuf};

use super::normalize;
use crate::journal::Location;

/// Where `path` is, for the run in `directory`.
pub fn locate(path: &Path, directory: &Path) -> Location {
    let (absolute, from) = (resolve(path), resolve(directory));
    let shared = absolute.components().zip(from.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    let relative: PathBuf = up.chain(absolute.components().skip(shared)).collect();
    // JSON holds only UTF-8.
    let text = |path: PathBuf| PathBuf::from(&*path.to_string_lossy());
    Location { absolute: text(absolute), relative: text(relative) }
}

pub fn is_at(one: &Location, other: &Location) -> bool {
    one.absolute == other.absolute || one.relative == other.relative
}

/// The canonical form of a path whose last parts need not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let from = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    normalize(&path.ancestors().find_map(from).unwrap_or_else(|| path.clone()))
}

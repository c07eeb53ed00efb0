//! Takes the state of a file or a small directory, and compares two states.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::is_system;
use crate::journal::{FILE_NAME, Stamp};
use crate::spec::Digest;

/// A larger file is known by its size and modification time.
const LARGEST_READ: u64 = 256 << 20;
const MOST_ENTRIES: usize = 4096;

/// Reads the content only if it may differ from `last`, and only until `deadline`.
pub fn take(path: &Path, last: Option<&Stamp>, deadline: Instant) -> Option<Stamp> {
    let metadata = fs::metadata(path).ok()?;
    if is_system(path) {
        return Some(Stamp { digest: Some("system".into()), ..Stamp::default() });
    }
    let files = match metadata.is_dir() {
        true => files_under(path)?,
        false if metadata.is_file() => vec![(path.to_owned(), metadata.clone())],
        false => return None,
    };
    let mut stamp = Stamp::default();
    let link = fs::symlink_metadata(path).ok();
    for metadata in files.iter().map(|(_, metadata)| metadata).chain([&metadata]) {
        stamp.mtime = stamp.mtime.max(seconds(metadata.mtime(), metadata.mtime_nsec()));
        stamp.ctime = stamp.ctime.max(seconds(metadata.ctime(), metadata.ctime_nsec()));
    }
    // Pointing a link at an older file is a change, made when the link was.
    stamp.ctime = stamp.ctime.max(link.map_or(0.0, |it| seconds(it.ctime(), it.ctime_nsec())));
    stamp.bytes = files.iter().fold(0, |sum, (_, metadata)| metadata.len().saturating_add(sum));
    let key = |stamp: &Stamp| (stamp.bytes, stamp.mtime, stamp.ctime);
    if let Some(last) = last.filter(|last| key(last) == key(&stamp)) {
        return Some(last.clone());
    }
    // Release 0.1.0 stored digests without times, so only a digest can be compared with those.
    let needs_digest = last.is_some_and(|last| last.ctime == 0.0);
    if needs_digest || (stamp.bytes <= LARGEST_READ && Instant::now() < deadline) {
        let digest = if metadata.is_dir() { digest_all(path, &files) } else { digest(path) };
        stamp.digest = digest.map(|digest| Digest::of(&digest).to_string());
    }
    Some(stamp)
}

pub fn same_content(one: Option<&Stamp>, other: Option<&Stamp>) -> bool {
    match (one, other) {
        (Some(Stamp { digest: Some(a), .. }), Some(Stamp { digest: Some(b), .. })) => a == b,
        (Some(a), Some(b)) => (a.bytes, a.mtime) == (b.bytes, b.mtime),
        (a, b) => a.is_none() && b.is_none(),
    }
}

/// The latest moment that a file's time may stand for. Some file systems keep whole seconds, and
/// the others use a clock that ticks every few milliseconds.
pub fn at_latest(time: f64) -> f64 {
    time + if time.fract() == 0.0 { 1.0 } else { 0.01 }
}

fn seconds(whole: i64, nanoseconds: i64) -> f64 {
    whole as f64 + nanoseconds as f64 / 1e9
}

fn digest(path: &Path) -> Option<Digest> {
    Some(blake3::Hasher::new().update_reader(File::open(path).ok()?).ok()?.finalize().into())
}

fn digest_all(directory: &Path, files: &[(PathBuf, Metadata)]) -> Option<Digest> {
    let one = |(path, _): &(PathBuf, _)| {
        Some((path.strip_prefix(directory).ok()?.to_string_lossy().into_owned(), digest(path)))
    };
    Some(Digest::of(&files.iter().map(one).collect::<Option<Vec<_>>>()?))
}

/// The files below a directory, in order, without hidden ones, Python's caches and our own runs.
/// None if there are too many.
pub fn files_under(directory: &Path) -> Option<Vec<(PathBuf, Metadata)>> {
    let (mut files, mut pending, mut count) = (Vec::new(), vec![directory.to_owned()], 0);
    while let Some(directory) = pending.pop() {
        if directory.join(FILE_NAME).exists() {
            continue;
        }
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if name.as_encoded_bytes().starts_with(b".") || name == "__pycache__" {
                continue;
            }
            count += 1;
            if count > MOST_ENTRIES {
                return None;
            }
            match fs::metadata(entry.path()) {
                Ok(metadata) if metadata.is_dir() => pending.push(entry.path()),
                Ok(metadata) if metadata.is_file() => files.push((entry.path(), metadata)),
                _ => {}
            }
        }
    }
    files.sort_by(|a, b| a.0.cmp(&b.0));
    Some(files)
}

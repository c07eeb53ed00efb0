//! Takes the state of a file or a small directory, and compares two states.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::is_system;
use crate::journal::{FILE_NAME, Stamp};
use crate::task::Digest;

/// A larger file is identified by its size and modification time.
const LARGEST_READ: u64 = 256 << 20;
const MOST_ENTRIES: usize = 4096;

/// Reads the content only if it may differ from `last`, and only until `deadline`.
pub fn take(path: &Path, last: Option<&Stamp>, deadline: Instant) -> Option<Stamp> {
    let Ok(metadata) = fs::metadata(path) else { return of_pattern(path) };
    if is_system(path) {
        return Some(Stamp { digest: Some("system".into()), ..Stamp::default() });
    }
    let files = match metadata.is_dir() {
        // Anyone may write in a directory such as /tmp.
        true if metadata.mode() & 0o1000 != 0 => return None,
        true => files_under(path, MOST_ENTRIES)?,
        false if metadata.is_file() => vec![(path.to_owned(), metadata.clone())],
        false => return None,
    };
    let mut stamp = Stamp::default();
    let link = fs::symlink_metadata(path).ok();
    for metadata in files.iter().map(|(_, metadata)| metadata).chain([&metadata]) {
        take_times(&mut stamp, metadata);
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
        let digest =
            if metadata.is_dir() { digest_all(path, &files) } else { Digest::of_file(path).ok() };
        stamp.digest = digest.map(|digest| Digest::of(&digest).to_string());
    }
    Some(stamp)
}

/// The paths that a shell pattern matches, in order.
pub fn matches(pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for part in pattern {
        let text = part.to_string_lossy();
        if !text.contains(['*', '?', '[']) {
            paths.iter_mut().for_each(|path| path.push(part));
            continue;
        }
        let translations =
            [(r"\*", ".*"), (r"\?", "."), (r"\[!", "[^"), (r"\[", "["), (r"\]", "]"), (r"\-", "-")];
        let translate = |text: String, (from, to): &(&str, &str)| text.replace(from, to);
        let expression = translations.iter().fold(regex::escape(&text), translate);
        let Ok(expression) = regex::Regex::new(&format!("^{expression}$")) else {
            return Vec::new();
        };
        let entries = paths.iter().filter_map(|path| fs::read_dir(path).ok()).flatten().flatten();
        let is_match = |entry: &fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            name.starts_with('.') == text.starts_with('.') && expression.is_match(&name)
        };
        paths = entries.filter(is_match).map(|entry| entry.path()).collect();
    }
    paths.retain(|path| path.exists());
    paths.sort();
    paths
}

/// A pattern's content is the names that it matches.
fn of_pattern(pattern: &Path) -> Option<Stamp> {
    let is_pattern = pattern.to_str()?.contains(['*', '?', '[']);
    let paths = is_pattern.then(|| matches(pattern)).filter(|paths| !paths.is_empty())?;
    let names: Vec<_> =
        paths.iter().map(|it| it.file_name().map(|it| it.to_string_lossy())).collect();
    let mut stamp = Stamp { digest: Some(Digest::of(&names).to_string()), ..Stamp::default() };
    paths.iter().filter_map(|path| path.metadata().ok()).for_each(|it| take_times(&mut stamp, &it));
    Some(stamp)
}

fn take_times(stamp: &mut Stamp, metadata: &Metadata) {
    stamp.mtime = stamp.mtime.max(seconds(metadata.mtime(), metadata.mtime_nsec()));
    stamp.ctime = stamp.ctime.max(seconds(metadata.ctime(), metadata.ctime_nsec()));
}

pub fn same_content(one: Option<&Stamp>, other: Option<&Stamp>) -> bool {
    match (one, other) {
        (Some(Stamp { digest: Some(a), .. }), Some(Stamp { digest: Some(b), .. })) => a == b,
        (Some(a), Some(b)) => (a.bytes, a.mtime) == (b.bytes, b.mtime),
        (a, b) => a.is_none() && b.is_none(),
    }
}

/// The latest real time that a file's timestamp may mean. Some file systems store whole seconds,
/// and the others use a clock that ticks every few milliseconds.
pub fn at_latest(time: f64) -> f64 {
    time + if time.fract() == 0.0 { 1.0 } else { 0.01 }
}

fn seconds(whole: i64, nanoseconds: i64) -> f64 {
    whole as f64 + nanoseconds as f64 / 1e9
}

fn digest_all(directory: &Path, files: &[(PathBuf, Metadata)]) -> Option<Digest> {
    let one = |(path, _): &(PathBuf, _)| {
        let name = path.strip_prefix(directory).ok()?.to_string_lossy().into_owned();
        Some((name, Digest::of_file(path).ok()))
    };
    Some(Digest::of(&files.iter().map(one).collect::<Option<Vec<_>>>()?))
}

/// The files below a directory, in order, without hidden ones, Python's caches and our own runs.
/// None if there are more than `most`.
pub fn files_under(directory: &Path, most: usize) -> Option<Vec<(PathBuf, Metadata)>> {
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
            if count > most {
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

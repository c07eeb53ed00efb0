//! Gets JSON out of a file that may be gzipped, in UTF-16, or written by Python's lenient encoder.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use crate::journal;

/// After unpacking.
const MAX_BYTES: u64 = 2 << 30;

const OTHER_FORMATS: &[(&[u8], &str)] = &[
    (b"PK\x03\x04", "a zip archive; unpack it first"),
    (b"BZh", "compressed with bzip2; unpack it, or use gzip"),
    (b"\xfd7zXZ", "compressed with xz; unpack it, or use gzip"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip"),
    (b"\x89HDF", "an HDF5 file"),
    (b"SQLite format", "an SQLite database"),
    (b"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    (b"<", "XML or HTML"),
    (b"[", "a JSON array, such as `export --format json` writes; give the run's directory"),
];

pub const ACCEPTED: &str =
    "A recording is a Kernel Tuner cache, a T4 results file, or the directory of an earlier run.";

pub fn is_journal(path: &Path) -> bool {
    let starts_like_one = || {
        let mut start = Vec::new();
        File::open(path).ok()?.take(JOURNAL_START.len() as u64).read_to_end(&mut start).ok()?;
        Some(start == JOURNAL_START)
    };
    path.ends_with(journal::FILE_NAME) || (path.is_file() && starts_like_one() == Some(true))
}

const JOURNAL_START: &[u8] = b"{\"format\":\"ktune-slurm journal\"";

pub fn read(path: &Path) -> Result<Vec<u8>, String> {
    let unreadable = |error| format!("cannot be read: {error}");
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    let gzipped = file.fill_buf().map_err(unreadable)?.starts_with(b"\x1f\x8b");
    let mut source: Box<dyn Read> =
        if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let damaged = |error| match gzipped {
        true => format!("the gzip data is damaged or cut short ({error}); copy the file again"),
        false => unreadable(error),
    };
    // The format shows at the start, so a huge file of another kind is refused unread.
    let mut bytes = Vec::new();
    source.by_ref().take(4096).read_to_end(&mut bytes).map_err(damaged)?;
    check_format(decode(bytes.clone()).trim_ascii_start())?;
    source.take(MAX_BYTES).read_to_end(&mut bytes).map_err(damaged)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("it is larger than the limit of {} GiB", MAX_BYTES >> 30));
    }
    let mut bytes = decode(bytes);
    make_strict(&mut bytes);
    Ok(bytes)
}

fn check_format(start: &[u8]) -> Result<(), String> {
    let what = match OTHER_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)) {
        Some((_, what)) => what,
        None if start.is_empty() => "empty",
        None if start.starts_with(JOURNAL_START) => {
            "a compressed or re-encoded journal; restore it"
        }
        None if start.starts_with(b"{") => return Ok(()),
        None => "not JSON",
    };
    Err(format!("this file is {what}.\n{ACCEPTED}"))
}

/// Gives UTF-8 with no byte-order mark.
fn decode(mut bytes: Vec<u8>) -> Vec<u8> {
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] | [b'{', 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, b'{', ..] => u16::from_be_bytes,
        [0xef, 0xbb, 0xbf, ..] => return bytes.split_off(3),
        _ => return bytes,
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units).trim_start_matches('\u{feff}').into()
}

/// Rewrites NaN and Infinity, which stand for no usable number, and drops a comma before `}`.
/// Every byte keeps its place, so that errors point into the user's file.
fn make_strict(bytes: &mut [u8]) {
    let (mut at, mut in_string, mut comma) = (0, false, None);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'\\' if in_string => at += 1,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'}' => comma.into_iter().for_each(|comma: usize| bytes[comma] = b' '),
            b'N' | b'I' | b'-' => {
                let words: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
                if let Some(word) = words.iter().find(|word| bytes[at..].starts_with(word)) {
                    bytes[at..at + word.len()].fill(b' ');
                    bytes[at..at + 2].copy_from_slice(b"{}");
                    at += 1;
                }
            }
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            comma = (byte == b',' && !in_string).then_some(at);
        }
        at += 1;
    }
}

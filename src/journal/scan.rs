//! Reads a journal's intact lines, and counts the damaged lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use super::JournalError;
use super::line::{self, FORMAT, Header, Line, VERSION};

/// Longer lines count as damage, so that no file can exhaust the memory.
pub const LONGEST_LINE: u64 = 64 << 20;
const LINES_NAMED: usize = 5;

#[derive(Debug, Default, Clone)]
pub struct Damage {
    lines: u64,
    first_lines: Vec<u64>,
    /// The length of an unfinished last line.
    pub torn_bytes: u64,
}

impl Damage {
    pub fn add_line(&mut self, number: u64) {
        self.lines += 1;
        if self.first_lines.len() < LINES_NAMED {
            self.first_lines.push(number);
        }
    }

    pub fn describe(&self, path: &Path) -> Option<String> {
        let numbers: Vec<_> = self.first_lines.iter().map(u64::to_string).collect();
        let numbers = numbers.join(", ");
        let mut faults = match self.lines {
            0 => vec![],
            1 => vec![format!("line {numbers} is damaged and was skipped")],
            n if n <= LINES_NAMED as u64 => {
                vec![format!("lines {numbers} are damaged and were skipped")]
            }
            n => vec![format!("{n} lines are damaged and were skipped ({numbers} and more)")],
        };
        if self.torn_bytes > 0 {
            faults.push(format!(
                "its last record was cut short after {} bytes and is lost",
                self.torn_bytes
            ));
        }
        let faults = faults.join("; ");
        (!faults.is_empty())
            .then(|| format!("{}: {faults}. Every whole record was read", path.display()))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct LinePosition {
    pub offset: u64,
    /// From 1.
    pub number: u64,
}

/// Reads a journal up to its length when opened. Later appends and renames have no effect.
#[derive(Debug)]
pub struct Scanner {
    path: PathBuf,
    file: BufReader<File>,
    length: u64,
    position: u64,
    text: Vec<u8>,
}

impl Scanner {
    /// Refuses a file of another format or of a newer version.
    pub fn open(path: &Path) -> Result<Self, JournalError> {
        let failed = JournalError::io("read", path);
        // Check before opening, because opening a pipe could block forever.
        if !path.metadata().map_err(&failed)?.is_file() {
            let looks_like = "a directory, a device or a pipe";
            return Err(JournalError::Foreign { path: path.to_owned(), looks_like });
        }
        let file = File::open(path).map_err(&failed)?;
        let length = file.metadata().map_err(&failed)?.len();
        let file = BufReader::with_capacity(1 << 16, file);
        let mut scanner = Self { path: path.to_owned(), file, length, position: 0, text: vec![] };
        scanner.check_format()?;
        Ok(scanner)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Visits every line with a correct checksum. `from` must be the offset of a line.
    pub fn scan(
        &mut self,
        from: u64,
        mut visit: impl FnMut(LinePosition, Line),
    ) -> Result<Damage, JournalError> {
        let mut damage = Damage::default();
        let mut place = LinePosition { offset: from, number: 1 };
        while self.load(place.offset)? {
            let ended = self.text.ends_with(b"\n");
            match Line::check(&self.text) {
                Some(line) => visit(place, line),
                None if self.text.trim_ascii().is_empty() => {}
                None if !ended && self.position == self.length => {
                    damage.torn_bytes = self.text.len() as u64;
                }
                None => damage.add_line(place.number),
            }
            place = LinePosition { offset: self.position, number: place.number + u64::from(ended) };
        }
        Ok(damage)
    }

    pub fn line_at(&mut self, offset: u64) -> Result<Option<Line<'_>>, JournalError> {
        self.load(offset)?;
        Ok(Line::check(&self.text))
    }

    /// Reads the line at an offset; false at the end.
    fn load(&mut self, offset: u64) -> Result<bool, JournalError> {
        self.try_load(offset).map_err(JournalError::io("read", &self.path))
    }

    fn try_load(&mut self, offset: u64) -> io::Result<bool> {
        if offset != self.position {
            Seek::seek_relative(&mut self.file, offset as i64 - self.position as i64)?;
        }
        self.text.clear();
        let most = self.length.saturating_sub(offset).min(LONGEST_LINE);
        let count = (&mut self.file).take(most).read_until(b'\n', &mut self.text)?;
        self.position = offset + count as u64;
        Ok(count > 0)
    }

    fn check_format(&mut self) -> Result<(), JournalError> {
        self.load(0)?;
        if let Ok(header) = serde_json::from_slice::<Header>(&self.text)
            && header.format == FORMAT
        {
            return match header.version {
                ..=VERSION => Ok(()),
                version => Err(JournalError::Newer { path: self.path.clone(), version }),
            };
        }
        // A crash may leave part of the header, or blocks that were never written.
        let mut header = Vec::new();
        line::write_header(&mut header).map_err(JournalError::io("read", &self.path))?;
        let written = self.text.split(|&byte| byte == 0).next().unwrap_or_default();
        let rest_is_blank = self.text.iter().skip(written.len()).all(|&byte| byte == 0);
        if self.position == self.length && header.starts_with(written) && rest_is_blank {
            return Ok(());
        }
        // If any line has a correct checksum, this is a journal with a damaged header.
        while self.load(self.position)? {
            if Line::check(&self.text).is_some() {
                return Ok(());
            }
        }
        let mut opening = Vec::new();
        self.file
            .rewind()
            .and_then(|()| (&mut self.file).take(4096).read_to_end(&mut opening))
            .map_err(JournalError::io("read", &self.path))?;
        Err(JournalError::Foreign { path: self.path.clone(), looks_like: guess_format(&opening) })
    }
}

fn guess_format(opening: &[u8]) -> &'static str {
    let text = String::from_utf8_lossy(opening);
    let has = |word: &str| text.contains(word);
    if opening.starts_with(&[0x1f, 0x8b]) {
        "a gzip archive"
    } else if has("\"device_name\"") || has("\"tune_params_keys\"") {
        "a Kernel Tuner cache, which `replay` and --prior read"
    } else if has("\"ConfigurationSpace\"") || has("\"KernelSpecification\"") {
        "a T1 spec"
    } else if has("\"schema_version\"") || has("\"invalidity\"") {
        "T4 results, which `replay` and --prior read"
    } else if text.trim_start().starts_with(['{', '[']) {
        "JSON of another kind"
    } else if opening.contains(&0) {
        "binary data"
    } else {
        "text of another kind"
    }
}

//! Holds a command's standard output until the command has ended, and then searches it for
//! metrics. Searching meanwhile would slow the command, and so change its time.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::process::printed::Misread;
use crate::spec::Spec;

/// Output is searched in parts of this size. Less than one part stays in memory.
const WINDOW: usize = 1 << 20;
/// The part of one window that begins the next, for matches that span lines.
const OVERLAP: usize = 16 << 10;
/// With more than this in the file, the command has to wait while that is searched.
const MOST_SPOOLED: u64 = 256 << 20;

/// The last match of each metric.
pub type Printed = BTreeMap<String, Result<f64, Misread>>;

/// For how long searching has kept the command waiting.
#[derive(Clone, Default)]
pub struct Delay(Arc<AtomicU64>);

impl Delay {
    pub fn get(&self) -> Duration {
        Duration::from_nanos(self.0.load(Ordering::Relaxed))
    }

    fn time(&self, work: impl FnOnce()) {
        let start = Instant::now();
        work();
        self.0.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
    }
}

pub struct Spool {
    scraper: Scraper,
    directory: PathBuf,
    /// What follows the scraper's text.
    file: Option<File>,
    length: u64,
    delay: Delay,
}

impl Spool {
    pub fn new(spec: Arc<Spec>, directory: PathBuf, delay: Delay) -> Self {
        let scraper = Scraper { spec, text: Vec::new(), readings: Printed::new() };
        Self { scraper, directory, file: None, length: 0, delay }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.length == 0 && self.scraper.text.len() + bytes.len() < WINDOW {
            return self.scraper.push(bytes);
        }
        if self.file.is_none() {
            self.file = tempfile::tempfile_in(&self.directory).ok();
        }
        let file = self.file.as_ref().filter(|_| self.length < MOST_SPOOLED);
        if file.is_some_and(|file| file.write_all_at(bytes, self.length).is_ok()) {
            self.length += bytes.len() as u64;
        } else {
            self.search_file();
            self.delay.time(|| self.scraper.push(bytes));
        }
    }

    pub fn finish(mut self) -> Printed {
        self.search_file();
        self.scraper.search(self.scraper.text.len());
        self.scraper.readings
    }

    fn search_file(&mut self) {
        let length = std::mem::take(&mut self.length);
        let Some(file) = &self.file else { return };
        for offset in (0..length).step_by(WINDOW) {
            self.delay.time(|| {
                let mut part = vec![0; WINDOW.min((length - offset) as usize)];
                match file.read_exact_at(&mut part, offset) {
                    Ok(()) => self.scraper.push(&part),
                    // An earlier match must not pass for the last one.
                    Err(_) => self.scraper.readings.clear(),
                }
            });
        }
    }
}

struct Scraper {
    spec: Arc<Spec>,
    text: Vec<u8>,
    readings: Printed,
}

impl Scraper {
    fn push(&mut self, bytes: &[u8]) {
        self.text.extend_from_slice(bytes);
        if self.text.len() < WINDOW {
            return;
        }
        // Windows hold whole lines where they can, so that no number is cut in two.
        let line_start = |before: usize| {
            let from = before.saturating_sub(WINDOW / 4);
            let newline = self.text[from..before].iter().rposition(|&byte| byte == b'\n');
            newline.map_or(before, |at| from + at + 1)
        };
        let end = line_start(self.text.len());
        let kept_from = line_start(end - OVERLAP);
        self.search(end);
        self.text.drain(..kept_from);
    }

    fn search(&mut self, end: usize) {
        self.readings.extend(self.spec.scrape(&String::from_utf8_lossy(&self.text[..end])));
    }
}

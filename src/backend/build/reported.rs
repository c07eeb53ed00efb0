//! The files that a run's builds have reported reading, kept in the run's directory.
//!
//! Some of them are known only after a build, such as a library that a parameter names. Each line
//! has a path and the file's digest when it was first reported. The driver computes all the
//! digests, so a file that differs between the driver's machine and the nodes does not count as
//! changed.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::dependencies::content_digest;
use crate::task::Digest;

const FILE_NAME: &str = "build-inputs.jsonl";

pub struct ReportedFiles {
    path: PathBuf,
    first: BTreeMap<PathBuf, String>,
}

impl ReportedFiles {
    pub fn open(run: &Path) -> Self {
        let path = run.join(FILE_NAME);
        let text = fs::read(&path).unwrap_or_default();
        // A line that a crash has truncated is skipped. The next build reports its file again.
        let lines = text.split(|&byte| byte == b'\n');
        Self { path, first: lines.filter_map(|line| serde_json::from_slice(line).ok()).collect() }
    }

    pub fn add(&mut self, files: Vec<PathBuf>) -> io::Result<()> {
        let mut lines = Vec::new();
        for file in files {
            if let Entry::Vacant(entry) = self.first.entry(file) {
                let digest = content_digest(entry.key()).to_string();
                write!(lines, "\n{}", serde_json::to_string(&(entry.key(), &digest))?)?;
                entry.insert(digest);
            }
        }
        if lines.is_empty() {
            return Ok(());
        }
        File::options().create(true).append(true).open(&self.path)?.write_all(&lines)
    }

    /// Deletes the list, for a run that starts from the beginning.
    pub fn remove(run: &Path) {
        let _ = fs::remove_file(run.join(FILE_NAME));
    }

    /// The files that have changed since they were first reported, with their current digests.
    pub fn changed(&self) -> impl Iterator<Item = (&Path, Digest)> {
        self.first.iter().filter_map(|(path, first)| {
            let now = content_digest(path);
            (now.to_string() != *first).then_some((path.as_path(), now))
        })
    }
}

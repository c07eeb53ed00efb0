//! Where a run keeps its results.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::{bad_input, output};
use crate::journal::{Entry, Journal, JournalError, Record};

/// A run's directory and its journal, locked.
pub struct Store {
    pub directory: PathBuf,
    pub journal: Journal,
}

impl Store {
    pub fn open(directory: PathBuf, fresh: bool) -> anyhow::Result<Self> {
        Self::try_open(directory, fresh).map_err(journal_error)
    }

    /// Opens `first`, or while another run holds that, the next of `others`.
    pub fn open_free(
        first: &Path,
        mut others: impl Iterator<Item = PathBuf>,
        fresh: bool,
    ) -> anyhow::Result<Self> {
        let mut opened = Self::try_open(first.into(), fresh);
        while let Err(JournalError::InUse { .. }) = &opened
            && let Some(other) = others.next()
        {
            opened = Self::try_open(other, fresh);
        }
        let store = opened.map_err(journal_error)?;
        if store.directory != first {
            let (first, own) = (first.display(), store.directory.display());
            output::warning(format_args!("another run is using {first}, so this one uses {own}"));
        }
        Ok(store)
    }

    fn try_open(directory: PathBuf, fresh: bool) -> Result<Self, JournalError> {
        let journal = Journal::open(&directory, fresh)?;
        if let Some(path) = journal.set_aside() {
            output::remark(format_args!("the old journal is now {}", path.display()));
        }
        Ok(Self { directory, journal })
    }

    /// Shows `restore` each earlier result with these inputs, and tells the user of the others.
    pub fn resume(
        &mut self,
        inputs: &BTreeMap<String, String>,
        restore: impl FnMut(Entry) -> bool,
    ) -> anyhow::Result<()> {
        let earlier = self.journal.earlier(inputs, restore).map_err(journal_error)?;
        earlier.damage.into_iter().for_each(output::warning);
        if !earlier.changed.is_empty() && earlier.set_aside > 0 {
            output::warning(format_args!(
                "changed since the last run in {}: {}. Its {} results stay in the journal, but are \
                 not reused",
                self.directory.display(),
                earlier.changed.join(", "),
                earlier.set_aside
            ));
        }
        Ok(())
    }

    pub fn write(&mut self, record: &Record) -> anyhow::Result<()> {
        let written = self.journal.append(record).and_then(|()| match record {
            Record::Start(_) | Record::End(_) => self.journal.flush(),
            _ => Ok(()),
        });
        written.with_context(|| format!("cannot write the journal in {}", self.directory.display()))
    }
}

fn journal_error(error: JournalError) -> anyhow::Error {
    if error.is_bad_input() { bad_input(error) } else { error.into() }
}

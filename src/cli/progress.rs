//! Shows a run as it goes, and sums it up at its end.

use std::path::Path;

use super::{Options, output};
use crate::journal::{Record, Tally};

pub struct Watcher {
    json: bool,
    tally: Tally,
}

impl Watcher {
    pub fn new(options: &Options, _directory: Option<&Path>) -> Self {
        Self { json: options.json, tally: Tally::default() }
    }

    pub fn see(&mut self, record: &Record) {
        match record {
            Record::Note(note) if note.warning => output::warning(&note.text),
            Record::Note(note) => output::remark(&note.text),
            Record::End(end) => self.tally = end.tally.clone(),
            _ => {}
        }
    }

    pub fn close(self) -> anyhow::Result<()> {
        if self.json {
            return output::json(&self.tally);
        }
        output::result(serde_json::to_string_pretty(&self.tally)?);
        Ok(())
    }
}

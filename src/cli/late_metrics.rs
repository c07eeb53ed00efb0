//! Reads a `--metric` that is new or changed from the logs of the jobs that have already succeeded.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::output;
use super::store::Store;
use crate::journal::logs::{Attempt, LogReader};
use crate::journal::{JobChange, Journal, JournalError, LackingMetrics, Purpose, Record, Start};
use crate::process::printed::Pattern;
use crate::protocol::LogStream;
use crate::report::text::counted;
use crate::task::{Measurement, Outcome};
use crate::worker::program::readings;
use crate::worker::program::scraper::{Patterns, Printed, Scraper};

const JOBS_IN_A_RECORD: usize = 1024;

pub struct LateMetrics {
    lacking: LackingMetrics,
    /// The number of each such job that has succeeded, by its key.
    succeeded: HashMap<String, u64>,
}

impl LateMetrics {
    pub fn find(journal: &Journal, start: &Start) -> Result<Self, JournalError> {
        Ok(Self { lacking: journal.lacking_metrics(start)?, succeeded: HashMap::new() })
    }

    /// Takes each earlier record of a job that is still in the list.
    pub fn see(&mut self, record: &Record) {
        if let Record::Result(entry) = record
            && let Some(job) = entry.job.as_ref().filter(|_| !self.lacking.is_empty())
            && self.lacking.get(&job.key).is_some()
        {
            match (entry.purpose, entry.outcome) {
                (Purpose::Task, Outcome::Ok) => self.succeeded.insert(job.key.clone(), job.number),
                _ => self.succeeded.remove(&job.key),
            };
        }
    }

    /// Reads the logs, and gives the store the values to record.
    pub fn read(self, metrics: &[(String, String)], store: &mut Store) {
        if self.succeeded.is_empty() {
            return;
        }
        let jobs = self.succeeded.len();
        output::remark(format_args!("Reading --metric from the logs of {}.", finished(jobs)));
        let compile = |(name, regex): &(String, String)| Some((name.clone(), Pattern::new(regex)?));
        let patterns: Patterns = metrics.iter().filter_map(compile).collect();
        let directory = store.directory.join(LogStream::DIRECTORY);
        let mut logs = LogReader::new(&directory, self.succeeded.values().copied());
        let (mut read, mut stale, mut unread) = (Vec::new(), Vec::new(), 0);
        let (mut matched, mut ambiguous) = (BTreeSet::new(), BTreeMap::new());
        for (key, number) in self.succeeded {
            let Some(reading) = self.lacking.get(&key) else { continue };
            let log = logs.latest(number).ok().flatten().filter(|_| reading.has_own_log);
            let Some(printed) = log.and_then(|log| scrape(&log, &patterns)) else {
                unread += 1;
                let removed = reading.redefined.iter().map(|name| (name.clone(), None));
                stale.extend((!reading.redefined.is_empty()).then(|| (key, removed.collect())));
                continue;
            };
            matched.extend(printed.keys().cloned());
            let mut found = Measurement::new(Outcome::Ok);
            ambiguous.extend(readings::take_for_job(printed, &mut found));
            let values =
                metrics.iter().map(|(name, _)| (name.clone(), found.readings.remove(name)));
            read.push((key, values.collect()));
        }
        ambiguous.into_values().for_each(output::warning);
        for (name, regex) in metrics.iter().filter(|it| unread < jobs && !matched.contains(&it.0)) {
            output::warning(format_args!(
                "--metric {name}: `{regex}` found no number in those logs"
            ));
        }
        if unread > 0 {
            output::warning(format_args!(
                "--metric was not read for {}, whose log is gone or may be that of a later \
                 attempt. A new or changed metric has no value there; `retry --force` runs a job again",
                finished(unread)
            ));
        }
        let changes = in_parts(read).map(JobChange::Metrics);
        let changes = changes.chain(in_parts(stale).map(JobChange::StaleMetrics));
        store.write_after_start(changes.map(Record::Jobs).collect());
    }
}

/// Keeps each line of the journal short.
fn in_parts<T>(jobs: Vec<(String, T)>) -> impl Iterator<Item = BTreeMap<String, T>> {
    let mut jobs = jobs.into_iter().peekable();
    std::iter::from_fn(move || {
        jobs.peek().is_some().then(|| jobs.by_ref().take(JOBS_IN_A_RECORD).collect())
    })
}

fn finished(jobs: usize) -> String {
    counted(jobs as u64, "finished job")
}

/// As while a job runs, a match in standard output replaces one in standard error.
fn scrape(log: &Attempt, patterns: &Patterns) -> Option<Printed> {
    let mut printed = Printed::new();
    for stream in [LogStream::Stderr, LogStream::Stdout] {
        let mut scraper = Scraper::new(patterns.clone());
        log.copy(stream, 0, &mut scraper).ok().filter(|_| log.path(stream).exists())?;
        printed.extend(scraper.finish());
    }
    Some(printed)
}

//! Names and numbers a batch's jobs, so that they are known again after their file is edited.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::journal::{Entry, Purpose};
use crate::spec::Digest;
use crate::spec::jobs::JobSpec;
use crate::task::Outcome;

pub struct Roster {
    jobs: Vec<JobSpec>,
    repeats: usize,
    /// For each job, its command's digest and how many equal jobs stand before it.
    names: Vec<(String, usize)>,
    by_name: HashMap<(String, usize), usize>,
    /// The numbers under which positions succeeded.
    succeeded: BTreeMap<usize, u64>,
    /// The positions whose own number holds the logs of a job that succeeded.
    renumbered: HashMap<usize, u64>,
}

impl Roster {
    pub fn new(jobs: Vec<JobSpec>, repeats: usize) -> Self {
        let mut seen = HashMap::<String, usize>::new();
        let name = |job: &JobSpec| {
            let digest = Digest::of(&job.command).to_string();
            let count = seen.entry(digest.clone()).or_default();
            *count += 1;
            (digest, *count - 1)
        };
        let names: Vec<_> = jobs.iter().map(name).collect();
        Self {
            by_name: names.iter().cloned().zip(0..).collect(),
            names,
            jobs,
            repeats: repeats.max(1),
            succeeded: BTreeMap::new(),
            renumbered: HashMap::new(),
        }
    }

    pub fn job_count(&self) -> usize {
        self.jobs.len() * self.repeats
    }

    // The whole list is repeated, so that a larger `--repeat` leaves earlier positions as they are.
    pub fn job(&self, at: usize) -> &JobSpec {
        &self.jobs[at % self.jobs.len()]
    }

    pub fn key(&self, at: usize) -> String {
        let (digest, occurrence) = &self.names[at % self.jobs.len()];
        format!("{digest}-{occurrence}-{}", at / self.jobs.len())
    }

    fn position(&self, key: &str) -> Option<usize> {
        let mut parts = key.split('-');
        let name = (parts.next()?.to_owned(), parts.next()?.parse().ok()?);
        let repeat: usize = parts.next()?.parse().ok().filter(|&repeat| repeat < self.repeats)?;
        Some(repeat * self.jobs.len() + self.by_name.get(&name)?)
    }

    pub fn number(&self, at: usize) -> u64 {
        self.renumbered.get(&at).copied().unwrap_or(at as u64)
    }

    pub fn restore(&mut self, entry: &Entry) -> bool {
        let Some(job) = &entry.job else { return false };
        let Some(at) = self.position(&job.key) else { return false };
        if entry.purpose == Purpose::Task && entry.outcome == Outcome::Ok {
            self.succeeded.insert(at, job.number);
        }
        true
    }

    /// The positions that have yet to succeed. Each has its position as its number, unless that
    /// would overwrite the logs of a job that has succeeded and since moved.
    pub fn number_the_rest(&mut self) -> Vec<usize> {
        let succeeded = std::mem::take(&mut self.succeeded);
        let taken: BTreeSet<u64> = succeeded.values().copied().collect();
        let count = self.job_count();
        let is_to_do = |at: &usize| *at < count && !succeeded.contains_key(at);
        let to_do: Vec<usize> = (0..count).filter(is_to_do).collect();
        let free = (0..).filter(|number| !taken.contains(&(*number as u64)) && !is_to_do(number));
        let displaced = to_do.iter().filter(|&&at| taken.contains(&(at as u64)));
        self.renumbered = displaced.zip(free).map(|(&at, number)| (at, number as u64)).collect();
        to_do
    }
}

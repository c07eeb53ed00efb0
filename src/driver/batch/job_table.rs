//! Gives a batch's jobs keys and numbers, so that they are recognised after their file is edited.

use crate::journal::{Entry, Purpose};
use crate::spec::jobs::{Demand, JobList, JobSpec};
use crate::task::{Digest, Outcome};

pub struct JobTable {
    jobs: JobList,
    repeats: usize,
    /// For each position, the number under which the job succeeded. Empty until a job has
    /// succeeded.
    succeeded: Vec<Option<u32>>,
    /// Sorted pairs of position and new number, for jobs whose usual number already names the logs
    /// of a job that succeeded.
    renumbered: Vec<(u32, u32)>,
}

impl JobTable {
    pub fn new(jobs: JobList, repeats: usize) -> Self {
        Self { jobs, repeats: repeats.max(1), succeeded: Vec::new(), renumbered: Vec::new() }
    }

    pub fn job_count(&self) -> usize {
        self.jobs.count() * self.repeats
    }

    // The whole list is repeated, so that a larger `--repeat` leaves earlier positions as they are.
    pub fn job(&self, at: usize) -> JobSpec {
        self.jobs.job(at % self.jobs.count())
    }

    pub fn demand(&self, at: usize) -> Demand {
        self.jobs.demands()[at % self.jobs.count()]
    }

    /// The job's key: its digest, how many equal jobs come before it, and which repeat it is.
    pub fn key(&self, at: usize, job: &JobSpec) -> String {
        let digest = job.digest();
        let occurrence = self.jobs.occurrence(&digest, at % self.jobs.count());
        format!("{digest}-{occurrence}-{}", at / self.jobs.count())
    }

    fn position(&self, key: &str) -> Option<usize> {
        let mut parts = key.split('-');
        let mut digest = Digest::default();
        hex::decode_to_slice(parts.next()?, &mut digest.0[..16]).ok()?;
        let at = self.jobs.find(&digest, parts.next()?.parse().ok()?)?;
        let repeat: usize = parts.next()?.parse().ok().filter(|&repeat| repeat < self.repeats)?;
        Some(repeat * self.jobs.count() + at)
    }

    pub fn number(&self, at: usize) -> u64 {
        let found = self.renumbered.binary_search_by_key(&at, |&(at, _)| at as usize);
        found.map_or(at as u64, |found| self.renumbered[found].1.into())
    }

    pub fn restore(&mut self, entry: &Entry) -> bool {
        let Some(job) = &entry.job else { return false };
        let Some(at) = self.position(&job.key) else { return false };
        if entry.purpose == Purpose::Task && entry.outcome == Outcome::Ok {
            self.succeeded.resize(self.job_count(), None);
            self.succeeded[at] = Some(job.number.try_into().unwrap_or(u32::MAX));
        }
        true
    }

    /// Returns the positions of the jobs that have not succeeded. A job's number is its position,
    /// unless that would replace the logs of a job that succeeded and has since moved in the file.
    pub fn number_the_rest(&mut self) -> Vec<u32> {
        let succeeded = std::mem::take(&mut self.succeeded);
        let mut taken: Vec<u32> = succeeded.iter().flatten().copied().collect();
        taken.sort_unstable();
        let is_taken = |number: &u32| taken.binary_search(number).is_ok();
        let count = self.job_count() as u32;
        let is_to_do =
            |at: &u32| *at < count && succeeded.get(*at as usize).is_none_or(Option::is_none);
        let to_do: Vec<u32> = (0..count).filter(is_to_do).collect();
        let free = (0..).filter(|number| !is_taken(number) && !is_to_do(number));
        self.renumbered = to_do.iter().copied().filter(is_taken).zip(free).collect();
        to_do
    }
}

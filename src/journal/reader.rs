//! Reads a run, finished or live, without taking its lock.

use std::path::{Path, PathBuf};

use super::late_metrics::LateMetrics;
use super::line::{InputsTag, Kind, Line, TaskKey};
use super::scan::{Damage, Scanner};
use super::{Entry, FILE_NAME, JobChange, JournalError, Purpose, Record, Start, lock, logs};
use crate::task::DeviceClass;

/// An index of the results that are valid for a run's latest invocation. It keeps only offsets in
/// memory, not records.
#[derive(Debug)]
pub struct Reader {
    scanner: Scanner,
    directory: PathBuf,
    live: bool,
    damage: Damage,
    inputs: InputsTag,
    start: Option<Start>,
    /// The offset at which the latest invocation begins.
    latest: u64,
    /// The offset of each task's latest result, in the order in which the tasks first finished.
    results: Vec<u64>,
    conclusions: Vec<u64>,
    /// The offsets of the finalists' rounds, of all invocations.
    rounds: Vec<u64>,
    /// The class and the cores of each search that has a verdict.
    searches: Vec<(DeviceClass, Option<u32>)>,
    late_metrics: LateMetrics,
}

/// Whether the entry's search has since been repeated on another number of cores.
fn is_superseded(searches: &[(DeviceClass, Option<u32>)], entry: &Entry) -> bool {
    searches.iter().any(|(class, cores)| *class == entry.class && *cores != entry.cores)
}

/// Opens a run's directory or its journal.
pub fn read(path: &Path) -> Result<Reader, JournalError> {
    let file = if path.is_dir() { path.join(FILE_NAME) } else { path.to_owned() };
    if !file.try_exists().map_err(JournalError::io("read", &file))? {
        return Err(JournalError::Missing(path.to_owned()));
    }
    let directory = file.parent().filter(|parent| !parent.as_os_str().is_empty());
    let directory = directory.unwrap_or(Path::new(".")).to_owned();
    // Check this before reading. A run that ends in between has written its `End`, and so does not
    // appear killed.
    let live = file.ends_with(FILE_NAME) && lock::is_held(&directory);
    let mut scanner = Scanner::open(&file)?;
    let mut index = Index::default();
    let mut damage = scanner.scan(0, |place, line| index.add(place.offset, &line))?;
    if live {
        // An unfinished last line is still being written.
        damage.torn_bytes = 0;
    }
    let (inputs, latest) = (index.inputs, index.latest);
    let start = match index.starts.iter().rfind(|(tag, _)| *tag == inputs) {
        Some(&(_, offset)) => match scanner.line_at(offset)?.and_then(|line| line.parse()) {
            Some(Record::Start(start)) => Some(*start),
            _ => None,
        },
        None => None,
    };
    let conclusions = std::mem::take(&mut index.conclusions);
    let rounds = std::mem::take(&mut index.rounds);
    let late_metrics = std::mem::take(&mut index.late_metrics);
    let results = index.finish();
    let mut searches = Vec::new();
    for &offset in &conclusions {
        if let Some(Record::Verdict(verdict)) = scanner.line_at(offset)?.and_then(|it| it.parse()) {
            searches.push((verdict.class, verdict.cores));
        }
    }
    Ok(Reader {
        scanner,
        directory,
        live,
        damage,
        inputs,
        start,
        latest,
        results,
        conclusions,
        rounds,
        searches,
        late_metrics,
    })
}

impl Reader {
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The directory of its jobs' logs.
    pub fn logs(&self) -> PathBuf {
        logs::directory_of(self.scanner.path())
    }

    /// Whether a process was writing the journal when it was opened.
    pub fn is_live(&self) -> bool {
        self.live
    }

    pub fn damage(&self) -> Option<String> {
        self.damage.describe(self.scanner.path())
    }

    /// The latest `Start`. If that line is damaged, an earlier `Start` with the same inputs.
    pub fn start(&self) -> Option<&Start> {
        self.start.as_ref()
    }

    pub fn task_count(&self) -> usize {
        self.results.len()
    }

    /// The latest result of each task, reused ones included, in the order they first finished.
    pub fn results(&mut self) -> impl Iterator<Item = Result<Entry, JournalError>> {
        self.results_where(|_| true)
    }

    /// The same, but only the results whose JSON text is wanted, since parsing takes most time.
    pub fn results_where(
        &mut self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = Result<Entry, JournalError>> {
        let Self { scanner, results, searches, late_metrics, .. } = self;
        results.iter().filter_map(move |&offset| {
            let entry = scanner.line_at(offset).map(|line| {
                let line = line.filter(|line| str::from_utf8(line.body).is_ok_and(&is_wanted))?;
                let mut entry = line.entry().filter(|entry| !is_superseded(searches, entry))?;
                late_metrics.apply(offset, line.inputs, &mut entry);
                Some(entry)
            });
            entry.transpose()
        })
    }

    /// The records of the latest invocation as it wrote them.
    pub fn invocation(&mut self, mut visit: impl FnMut(Record)) -> Result<(), JournalError> {
        let inputs = self.inputs;
        self.scanner.scan(self.latest, |_, line| {
            if let Some(record) = line.record_with(inputs) {
                visit(record);
            }
        })?;
        Ok(())
    }

    /// Visits the records of every invocation with the latest inputs, in the order written. The
    /// flag says whether the record is one of `results`.
    pub fn records(&mut self, mut visit: impl FnMut(Record, bool)) -> Result<(), JournalError> {
        let mut counting = self.results.clone();
        counting.sort_unstable();
        let mut counting = counting.into_iter().peekable();
        let inputs = self.inputs;
        self.scanner.scan(0, |place, line| {
            let counts = counting.next_if_eq(&place.offset).is_some();
            if let Some(mut record) = line.record_with(inputs) {
                if let (Record::Result(entry), true) = (&mut record, counts) {
                    self.late_metrics.apply(place.offset, inputs, entry);
                }
                let is_old =
                    matches!(&record, Record::Result(it) if is_superseded(&self.searches, it));
                visit(record, counts && !is_old);
            }
        })?;
        Ok(())
    }

    /// The finalists' rounds in every invocation with the latest inputs, oldest first.
    pub fn rounds(&mut self) -> Result<Vec<Entry>, JournalError> {
        let mut rounds = Vec::new();
        for &offset in &self.rounds {
            let line = self.scanner.line_at(offset)?.filter(|line| line.inputs == self.inputs);
            let is_round = |entry: &Entry| {
                entry.purpose == Purpose::Finalist && !is_superseded(&self.searches, entry)
            };
            rounds.extend(line.and_then(|line| line.entry()).filter(is_round));
        }
        Ok(rounds)
    }

    /// The latest invocation's verdicts and compromises.
    pub fn conclusions(&mut self) -> Result<Vec<Record>, JournalError> {
        let mut records = Vec::new();
        for &offset in &self.conclusions {
            records.extend(self.scanner.line_at(offset)?.and_then(|line| line.parse()));
        }
        Ok(records)
    }
}

/// Finds the lines that are valid for the latest invocation, without parsing any result.
#[derive(Default)]
struct Index {
    inputs: InputsTag,
    latest: u64,
    starts: Vec<(InputsTag, u64)>,
    /// For each series of results with equal inputs: the inputs, and the number of earlier results.
    stretches: Vec<(InputsTag, usize)>,
    tasks: Vec<(TaskKey, u64)>,
    /// Each task's results before the offset do not count: in this invocation, or ever again.
    dropped: Vec<(TaskKey, u64)>,
    retried: Vec<(TaskKey, u64)>,
    conclusions: Vec<u64>,
    rounds: Vec<u64>,
    late_metrics: LateMetrics,
}

impl Index {
    fn add(&mut self, offset: u64, line: &Line) {
        if matches!(line.kind, Kind::Header | Kind::Unknown) {
            return;
        }
        if line.kind == Kind::Start || line.inputs != self.inputs {
            self.latest = if self.stretches.is_empty() { 0 } else { offset };
            self.inputs = line.inputs;
            self.stretches.push((line.inputs, self.tasks.len()));
            self.dropped.clear();
            self.conclusions.clear();
        }
        match line.kind {
            Kind::Start => self.starts.push((line.inputs, offset)),
            Kind::Conclusion => self.conclusions.push(offset),
            Kind::Dropped => self.dropped.extend(line.dropped().map(|task| (task, self.latest))),
            Kind::Jobs => {
                let (tasks, keys) = match line.parse() {
                    Some(Record::Jobs(JobChange::Outdated(keys))) => (&mut self.dropped, keys),
                    Some(Record::Jobs(JobChange::Retried(keys))) => (&mut self.retried, keys),
                    Some(Record::Jobs(
                        JobChange::Metrics(jobs) | JobChange::StaleMetrics(jobs),
                    )) => {
                        return self.late_metrics.add(offset, line.inputs, jobs);
                    }
                    _ => return,
                };
                tasks.extend(keys.iter().map(|key| (TaskKey::of_job(key), offset)));
            }
            Kind::Result if line.task.is_none() => {
                let may_be_round =
                    str::from_utf8(line.body).is_ok_and(|it| it.contains("finalist"));
                self.rounds.extend(may_be_round.then_some(offset));
            }
            _ => self.tasks.extend(line.task.map(|task| (task, offset))),
        }
    }

    /// The offset of each task's latest result, in the order of the tasks' first results.
    fn finish(mut self) -> Vec<u64> {
        self.dropped.append(&mut self.retried);
        self.dropped.sort_unstable();
        let mut stretches = self.stretches.iter().peekable();
        let (mut position, mut counts) = (0, false);
        self.tasks.retain(|&(task, offset)| {
            while let Some((inputs, _)) = stretches.next_if(|(_, before)| *before <= position) {
                counts = *inputs == self.inputs;
            }
            position += 1;
            let later = self.dropped.partition_point(|&dropped| dropped <= (task, offset));
            counts && self.dropped.get(later).is_none_or(|dropped| dropped.0 != task)
        });
        self.tasks.sort_unstable();
        let of_each_task = self.tasks.chunk_by(|a, b| a.0 == b.0);
        let mut first_and_last: Vec<_> =
            of_each_task.filter_map(|all| Some((all.first()?.1, all.last()?.1))).collect();
        drop(self.tasks);
        first_and_last.sort_unstable();
        first_and_last.iter().map(|&(_, last)| last).collect()
    }
}

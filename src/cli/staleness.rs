//! Finds out which earlier results are still valid, and tells the user before the run starts.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};

use super::store::Store;
use super::{Options, bad_input, directory, output};
use crate::agent::{Cleanup, CleanupItem};
use crate::backend::build::{self, ReportedFiles};
use crate::dependency::{
    self, Decision, Dependency, History, Jobs, LEARNT, Outdated, Outputs, Programs, Request, locate,
};
use crate::journal::{Purpose, Record, Start};
use crate::process::tree::MARK;
use crate::report::text::counted;
use crate::space::Space;
use crate::spec::jobs::JobList;
use crate::spec::{self, BackendKind, Spec};
use crate::task::Outcome;

const NAMES_SHOWN: usize = 8;

/// A spec whose build commands, judged by their text, each write only to their own directory.
pub struct Inspected<'a> {
    spec: &'a Spec,
    path: &'a Path,
    /// Only for a command.
    programs: Option<(Programs, Outputs)>,
    /// A file that every configuration's command compiles. If set, commands run one at a time.
    pub shared_file: Option<PathBuf>,
}

pub fn inspect<'a>(
    spec: &'a Arc<Spec>,
    spaces: &[Arc<Space>],
    path: &'a Path,
) -> anyhow::Result<Inspected<'a>> {
    let mut inspected = Inspected { spec, path, programs: None, shared_file: None };
    if spec.backend == BackendKind::Command {
        let programs = Programs::new(spec, spaces);
        let mut programs = programs.context("cannot create a temporary directory")?;
        if let Some((file, is_reused)) = programs.compiled_by_command() {
            let file = file.strip_prefix(&spec.directory).unwrap_or(&file);
            if is_reused {
                let cause = format!(
                    "make would keep {} from the configuration before, so one configuration would \
                     run another's code\nwrite `make -B`, or move it to a `build` step that writes \
                     under {{build_dir}}",
                    file.display()
                );
                return Err(bad_input(spec::error_at(path, "command", &cause)));
            }
            inspected.shared_file = Some(file.into());
        }
        match programs.outputs() {
            Outputs::Shared(file) => return Err(inspected.shared_output(&file)),
            outputs => inspected.programs = Some((programs, outputs)),
        }
    }
    Ok(inspected)
}

impl Inspected<'_> {
    /// The files beyond its `inputs` that all results depend on.
    fn files(&mut self, history: &History, start: &mut Start, run: &Path) -> Vec<Dependency> {
        let Some((programs, _)) = &mut self.programs else {
            return kernel_files(self.spec, start, run);
        };
        let (files, warnings) = programs.files(history);
        warn_of_unlisted(warnings);
        files
    }

    /// Runs two builds to see what they write, if the text of the commands does not show it.
    /// Dropping the result ends what they left running, such as a compiler server.
    fn try_builds(&self, files: &[Dependency], limit: Duration) -> anyhow::Result<Option<Cleanup>> {
        let Some((_, Outputs::Unknown(builds))) = &self.programs else { return Ok(None) };
        let cleanup = Cleanup::start()?;
        let mark = format!("trial-{}.", std::process::id());
        cleanup.register(&CleanupItem::Processes(mark.clone()));
        let mut builds = builds.clone();
        builds.iter_mut().for_each(|build| build.environment.push((MARK.into(), mark.clone())));
        output::remark("Running two builds first, to check that they write to separate places.");
        let limit = limit.min(self.spec.measuring.compile_timeout);
        let shared = dependency::shared_output(&self.spec.directory, &builds, files, limit);
        shared.map_or(Ok(Some(cleanup)), |file| Err(self.shared_output(&file)))
    }

    fn shared_output(&self, file: &Path) -> anyhow::Error {
        let file = file.strip_prefix(&self.spec.directory).unwrap_or(file).display();
        let cause = format!(
            "the builds of different configurations all write {file}, so one configuration would \
             run another's code\nwrite every output under {{build_dir}}, object files too, and run \
             the program from there. If the makefile cannot do that, build in a copy: \
             build: [sh, -c, 'cp -r src/. \"$0\" && make -B -C \"$0\" N={{n}}', \"{{build_dir}}\"]"
        );
        bad_input(spec::error_at(self.path, "build", &cause))
    }
}

/// The files that a kernel's builds read. Adds the builds' other inputs to `start`.
fn kernel_files(spec: &Spec, start: &mut Start, run: &Path) -> Vec<Dependency> {
    let found = build::inputs(spec);
    let learnt = found.digests.iter().map(|(name, it)| (format!("{LEARNT}{name}"), it.to_string()));
    start.inputs.extend(learnt);
    let reported = ReportedFiles::open(run);
    let changed = reported.changed().filter(|(path, _)| !found.files.iter().any(|it| it == path));
    start.inputs.extend(changed.map(|(path, it)| (path.display().to_string(), it.to_string())));
    found.files.iter().map(|path| Dependency::read(&spec.directory, path)).collect()
}

/// Sets `start.inputs` to match the earlier results that are still valid. `inspected` is `None` for
/// a replay. `patience` is how long agents that are already waiting will wait.
pub fn check_tuning(
    store: &mut Store,
    start: &mut Start,
    mut inspected: Option<Inspected<'_>>,
    patience: Option<Duration>,
    options: &Options,
) -> anyhow::Result<()> {
    let mut history = History::read(&store.journal)?;
    check_kind(&history, start, &store.directory)?;
    let run = store.directory.clone();
    let directory_of = |start: &Start| {
        let file = std::path::absolute(directory::named_file(start, &run)?).ok()?;
        file.parent().filter(|_| file.exists()).map(|parent| locate(parent, &run))
    };
    if store.journal.set_aside().is_some() {
        ReportedFiles::remove(&run);
    }
    let files = inspected.as_mut().map(|it| it.files(&history, start, &run)).unwrap_or_default();
    let request = Request {
        start,
        directory: inspected.as_ref().map(|it| locate(&it.spec.directory, &run)),
        directory_of: &directory_of,
        files: files.clone(),
        is_exact: inspected.as_ref().is_some_and(|it| it.programs.is_none()),
        keep: options.keep_results,
    };
    let decision = dependency::decide(&mut history, request);
    tell_decision(&run, &decision, options.keep_results);
    let Decision { inputs, conditions, resumes, .. } = decision;
    let limit = patience.map_or(Duration::MAX, |patience| patience / 4);
    let cleanup =
        inspected.filter(|_| !resumes).map(|it| it.try_builds(&files, limit)).transpose()?;
    start.inputs = inputs;
    store.watch(history.take_survey(Some(conditions)), move |journal| {
        drop(cleanup);
        let mut history = History::read_after(journal)?;
        tell_afterwards(&dependency::changed_meanwhile(&mut history, &files));
        Ok(history.take_survey(None))
    });
    Ok(())
}

/// The report and the exports show only the latest invocation's kind of work, so a batch would hide
/// a tuning run, and the reverse.
fn check_kind(history: &History, start: &Start, run: &Path) -> anyhow::Result<()> {
    let is_alike = |earlier: &Start| earlier.tuning().is_some() == start.tuning().is_some();
    let Some(other) = history.starts().last().filter(|last| !is_alike(last)) else { return Ok(()) };
    let kind = if other.tuning().is_some() { "a tuning run" } else { "a batch of jobs" };
    let fact = format!("{} holds {kind}", run.display());
    // Release 0.1.0 let both kinds into one journal, and each must still resume.
    if !history.starts().any(is_alike) {
        return Err(bad_input(anyhow!(
            "{fact}; give this run its own --output, or add --fresh to set the old results aside"
        )));
    }
    output::warning(format_args!(
        "{fact} too. The report and the exports leave that out until you run its command again"
    ));
    Ok(())
}

/// The earlier results of a batch that are no longer valid.
pub struct Repeats {
    outdated: Outdated,
    keep: bool,
    /// The outdated jobs that are still in the list, and (in `changed`) the reasons.
    jobs: HashSet<u64>,
    changed: BTreeSet<String>,
}

/// Sets `start.inputs` to match the earlier results from `directory`, where the jobs run.
pub fn check_jobs<'a>(
    store: &mut Store,
    start: &mut Start,
    lists: impl Iterator<Item = &'a JobList>,
    directory: &Path,
    options: &Options,
) -> anyhow::Result<Repeats> {
    let mut history = History::read(&store.journal)?;
    check_kind(&history, start, &store.directory)?;
    let keep = options.keep_results;
    let request = Request {
        start,
        directory: Some(locate(directory, &store.directory)),
        directory_of: &|_| None,
        files: Vec::new(),
        is_exact: false,
        keep,
    };
    let decision = dependency::decide(&mut history, request);
    tell_decision(&store.directory, &decision, keep);
    let Decision { inputs, conditions, .. } = decision;

    let mut jobs = Jobs::new(directory);
    for job in lists.flat_map(JobList::iter) {
        let words = job.cpu_alternative.map(|alternative| alternative.words);
        let alternative = words.and_then(|it| shlex::try_join(it.iter().map(String::as_str)).ok());
        jobs.survey(&mut history, &job.display, alternative);
    }
    let members = history.members(&inputs);
    let outdated = jobs.outdated(&mut history, &store.journal, &members)?;
    warn_of_unlisted(jobs.take_warnings());
    start.inputs.clone_from(&inputs);
    store.watch(history.take_survey(Some(conditions)), move |journal| {
        let mut history = History::read_after(journal)?;
        if history.last_has_results() {
            let members = history.members(&inputs);
            jobs.survey_again(&mut history, journal, &members)?;
            let modified = history.modified();
            if !modified.is_empty() {
                let outdated = jobs.outdated(&mut history, journal, &members)?;
                let names = outdated.names().into_iter().filter(|&name| modified.contains(name));
                tell_afterwards(&names.cloned().collect::<Vec<_>>());
            }
        }
        Ok(history.take_survey(None))
    });
    Ok(Repeats { outdated, keep, jobs: HashSet::new(), changed: BTreeSet::new() })
}

impl Repeats {
    /// Passes each earlier record to `restore`, and tells the user which jobs run again. An
    /// outdated success is passed as an attempt. `restore` returns whether the job is still in the
    /// list.
    pub fn resume(
        mut self,
        store: &mut Store,
        start: &Start,
        mut restore: impl FnMut(&Record) -> bool,
    ) -> anyhow::Result<()> {
        store.resume_jobs(&start.inputs, |mut record| {
            let Record::Result(entry) = &mut record else { return restore(&record) };
            let names = self.outdated.get(entry).filter(|_| entry.outcome == Outcome::Ok);
            let Some(names) = names else { return restore(&record) };
            if names.is_empty() || !self.keep {
                entry.purpose = Purpose::Attempt;
            }
            let key = dependency::job_key(entry);
            let is_listed = restore(&record);
            if is_listed && !names.is_empty() {
                self.jobs.extend(key);
                self.changed.extend(names.iter().cloned());
            }
            is_listed && (names.is_empty() || self.keep)
        })?;
        let changed: Vec<_> = self.changed.into_iter().collect();
        tell(&store.directory, &changed, self.jobs.len() as u64, self.keep);
        Ok(())
    }
}

fn warn_of_unlisted(causes: BTreeSet<String>) {
    for cause in causes {
        output::warning(format_args!("{cause}, so a change in them will not repeat any result"));
    }
}

fn tell_decision(run: &Path, decision: &Decision, keep: bool) {
    let Decision { changed, results, restored, .. } = decision;
    if *restored == 0 || changed.is_empty() {
        return tell(run, changed, *results, keep);
    }
    output::remark(format_args!(
        "{}. That is as in an earlier run, so this one goes on from its {}",
        what_changed(run, changed),
        counted(*restored, "result")
    ));
}

fn what_changed(run: &Path, changed: &[String]) -> String {
    format!("changed since the last run in {}: {}", run.display(), list(changed))
}

fn tell(run: &Path, changed: &[String], results: u64, keep: bool) {
    if changed.is_empty() {
        return;
    }
    let (what, results) = (what_changed(run, changed), counted(results, "result"));
    if keep {
        output::remark(format_args!("{what}. Keeping {results}, as --keep-results asks"));
    } else {
        output::warning(format_args!(
            "{what}. Repeating {results}; the old ones stay in the journal. If the change does not \
             matter, stop this run and add --keep-results"
        ));
    }
}

fn tell_afterwards(changed: &[String]) {
    if !changed.is_empty() {
        output::warning(format_args!(
            "changed during this run: {}. Run the same command again to repeat the results that \
             were made before the change",
            list(changed)
        ));
    }
}

fn list(names: &[String]) -> String {
    let shown = Vec::from_iter(names.iter().take(NAMES_SHOWN).map(|it| in_words(it))).join(", ");
    match names.len().saturating_sub(NAMES_SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Journals hold the inputs' names, so those that mean little to a user are reworded only here.
fn in_words(input: &str) -> String {
    // A script's arguments have no names, so the Python package numbers them.
    match input.strip_prefix("argument argument").and_then(|at| at.parse::<usize>().ok()) {
        Some(at) => format!("the kernel's arguments[{at}]"),
        None if input == "verification" => "the expected outputs or their verification".into(),
        None => input.into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_scripts_inputs_are_named_as_the_script_knows_them() {
        let names = ["argument argument1", "argument out", "verification"].map(String::from);
        assert_eq!(
            super::list(&names),
            "the kernel's arguments[1], argument out, the expected outputs or their verification"
        );
    }
}

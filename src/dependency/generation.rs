//! Chooses the earlier results that a run adds to.
//!
//! A generation is all invocations whose `Start` has the same inputs. Reports and exports show the
//! latest generation. A run joins one by repeating its inputs, and records its own in a survey.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::history::{History, Invocation};
use super::{Dependency, ON_PATH, Role, is_at};
use crate::journal::{Conditions, Ending, Location, Stamp, Start};

/// The name of an input that separates two generations with equal inputs but different files.
const REVISION: &str = "revision";
/// The prefix of an input that is a file's digest.
const FILE: &str = "file ";
/// The prefix of an input that only some machines can compute, and that release 0.1.0 did not
/// record.
pub const LEARNT: &str = "learnt ";

type Inputs = BTreeMap<String, String>;

/// What the run that is about to start depends on.
pub struct Request<'a> {
    pub start: &'a Start,
    /// Where its programs run.
    pub directory: Option<Location>,
    /// The same for an invocation that recorded none.
    pub directory_of: &'a dyn Fn(&Start) -> Option<Location>,
    /// The files that all of its results depend on.
    pub files: Vec<Dependency>,
    /// `files` is complete, so a file that is new in it counts as a change, however old the file
    /// is.
    pub is_exact: bool,
    pub keep: bool,
}

pub struct Decision {
    /// For the `Start`.
    pub inputs: Inputs,
    pub conditions: Conditions,
    /// What has changed since the results that are set aside, or kept, were made.
    pub changed: Vec<String>,
    /// The number of those results.
    pub results: u64,
    /// The number of older results to which the change goes back, because it undoes another.
    pub restored: u64,
    /// It adds to results that were made with the same files, as surveys show.
    pub resumes: bool,
}

/// Surveys the request's files, and finds the generation that they match.
pub fn decide(history: &mut History, mut request: Request<'_>) -> Decision {
    adopt_digests(history, &mut request);
    request.files.iter().for_each(|file| history.survey(file));
    note_tasks(history, &request.files);

    // The latest comes first.
    let mut generations: Vec<Vec<usize>> = Vec::new();
    for (number, invocation) in history.invocations.iter().enumerate().rev() {
        let inputs = |numbers: &Vec<usize>| &history.invocations[numbers[0]].start.inputs;
        match generations.iter_mut().find(|numbers| *inputs(numbers) == invocation.start.inputs) {
            Some(numbers) => numbers.push(number),
            None => generations.push(vec![number]),
        }
    }
    let changes: Vec<_> = generations.iter().map(|it| changes(history, it, &request)).collect();
    let members = |at: usize| generations[at].iter().map(|&number| &history.invocations[number]);
    let results = |at: usize| members(at).map(|invocation| invocation.results).sum::<u64>();
    let is_tuning = request.start.tuning().is_some();
    let is_alike = |at: usize| members(at).all(|it| it.start.tuning().is_some() == is_tuning);

    let matching = changes.iter().position(Vec::is_empty);
    let outdated =
        (0..generations.len()).find(|&at| Some(at) != matching && results(at) > 0 && is_alike(at));
    // The user may have stopped a run to keep the results that it had begun to replace.
    let is_unfinished = |at: usize| members(at).all(|it| it.ending != Some(Ending::Done));
    let kept = outdated.filter(|&old| {
        request.keep && matching.is_none_or(|at| is_unfinished(at) && results(at) < results(old))
    });
    let inputs = match kept.or(matching) {
        Some(at) => history.invocations[generations[at][0]].start.inputs.clone(),
        None => unused_inputs(&history.invocations, &request.start.inputs),
    };
    let told = kept.or(outdated.filter(|&old| matching.is_none_or(|at| old == 0 && at > 0)));
    let joined = kept.or(matching).and_then(|at| members(at).next()?.conditions.as_ref());
    let mut actual = joined.map(|conditions| conditions.inputs.clone()).unwrap_or_default();
    actual.retain(|name, _| name.starts_with(LEARNT));
    actual.extend(request.start.inputs.clone());
    let files = request.files.iter().filter(|file| file.role == Role::Read && file.path.exists());
    let files = files.map(|file| file.name.clone());
    let is_surveyed = |it: &Invocation| it.conditions.is_some() && it.results > 0;
    Decision {
        inputs,
        changed: told.map(|at| changes[at].clone()).unwrap_or_default(),
        results: told.map_or(0, results),
        restored: matching.filter(|_| kept.is_none()).map_or(0, results),
        resumes: kept.is_none() && matching.is_some_and(|at| members(at).any(is_surveyed)),
        conditions: Conditions {
            inputs: actual,
            directory: request.directory,
            kept: request.keep,
            files: files.collect(),
            unsurveyed_until: history.unsurveyed_until,
        },
    }
}

/// The files that changed while the tasks of the last invocation ran.
pub fn changed_meanwhile(history: &mut History, files: &[Dependency]) -> Vec<String> {
    files.iter().for_each(|file| history.survey(file));
    note_tasks(history, files);
    let last = history.invocations.iter().enumerate().next_back().filter(|(_, it)| it.results > 0);
    let Some(span) = last.map(|(number, _)| history.span(number)) else { return Vec::new() };
    let changed = files.iter().filter(|file| history.has_changed(file, span, None, false));
    changed.map(|file| file.name.clone()).collect()
}

/// Each invocation with results counts as one task that depends on all the files.
fn note_tasks(history: &mut History, files: &[Dependency]) {
    for number in 0..history.invocations.len() {
        if history.invocations[number].results > 0 {
            let span = history.span(number);
            files.iter().for_each(|file| history.note_task(file, span, true));
        }
    }
}

/// Release 0.1.0 kept the digests of a command's scripts among the inputs.
fn adopt_digests(history: &mut History, request: &mut Request<'_>) {
    let Some(base) = request.directory.as_ref().map(|it| it.absolute.clone()) else { return };
    let last = history.invocations.len().saturating_sub(1);
    let mut found = Vec::new();
    for (number, invocation) in history.invocations.iter().enumerate() {
        for (input, digest) in &invocation.start.inputs {
            if let Some(name) = surveyed_file(invocation, input, request) {
                found.push((number, Dependency::read(&base, Path::new(name)), digest.clone()));
            }
        }
    }
    for (number, file, digest) in found {
        let stamp = Stamp { digest: Some(digest), ..Stamp::default() };
        history.insert(file.name.clone(), 2 * number, Some(stamp));
        if number == last && request.files.iter().all(|known| known.name != file.name) {
            request.files.push(file);
        }
    }
}

/// The file that an input of release 0.1.0 stands for, if it is no longer an input.
fn surveyed_file<'a>(old: &Invocation, input: &'a str, request: &Request<'_>) -> Option<&'a str> {
    let is_gone = old.conditions.is_none() && !request.start.inputs.contains_key(input);
    input.strip_prefix(FILE).filter(|_| is_gone)
}

/// The names of what differs between a generation, latest invocation first, and the request.
fn changes(history: &History, numbers: &[usize], request: &Request<'_>) -> Vec<String> {
    let latest = &history.invocations[numbers[0]];
    let conditions = latest.conditions.as_ref();
    let (old, new) = (conditions.map_or(&latest.start.inputs, |it| &it.inputs), request.start);
    let inputs = old.keys().chain(new.inputs.keys()).filter(|&name| {
        let (was, is) = (old.get(name), new.inputs.get(name));
        let is_unknown = name.starts_with(LEARNT) && (was.is_none() || is.is_none());
        was != is && !is_unknown && surveyed_file(latest, name, request).is_none()
    });
    let mut changed: BTreeSet<String> =
        inputs.map(|name| name.strip_prefix(LEARNT).unwrap_or(name).into()).collect();

    let was =
        conditions.map_or_else(|| (request.directory_of)(&latest.start), |it| it.directory.clone());
    // If the old directory no longer exists, assume that it was moved here.
    if let (Some(was), Some(is)) = (was, &request.directory)
        && !is_at(&was, is)
        && was.absolute.exists()
    {
        changed.insert(format!("the directory (it was {})", was.absolute.display()));
        return changed.into_iter().collect();
    }

    // Other values of the parameters may bring other files with them.
    let values = |start: &'_ Start| start.tuning().map(|tuning| tuning.parameters.clone());
    let kept = numbers.iter().copied().find(|&number| history.invocations[number].is_kept());
    for &number in numbers.iter().filter(|&&number| history.invocations[number].results > 0) {
        let has_same_values = values(&history.invocations[number].start) == values(new);
        let has_changed = |file: &&Dependency| {
            history.has_changed(file, history.span(number), kept, has_same_values)
        };
        changed.extend(request.files.iter().filter(has_changed).map(|file| file.name.clone()));
    }
    if let (Some(old), Some(directory)) = (conditions, &request.directory)
        && values(&latest.start) == values(new)
    {
        let old: BTreeSet<_> = old.files.iter().collect();
        let new: BTreeMap<_, _> = request.files.iter().map(|file| (&file.name, file)).collect();
        let is_removed = |name: &&&String| {
            !new.contains_key(**name)
                && !name.ends_with(ON_PATH)
                && !directory.absolute.join(name).exists()
                && !history.is_made_by_tasks(name)
        };
        changed.extend(old.iter().filter(is_removed).map(|&name| name.clone()));
        let added = new.iter().filter(|(name, file)| !old.contains(*name) && file.path.exists());
        changed.extend(added.filter(|_| request.is_exact).map(|(&name, _)| name.clone()));
    }
    changed.into_iter().collect()
}

fn unused_inputs(invocations: &[Invocation], inputs: &Inputs) -> Inputs {
    let mut inputs = inputs.clone();
    if invocations.iter().any(|invocation| invocation.start.inputs == inputs) {
        inputs.insert(REVISION.into(), invocations.len().to_string());
    }
    inputs
}

//! Finds out which earlier results still hold, and tells the user before the run starts.

use std::path::Path;

use super::store::Store;
use super::{Options, directory, output};
use crate::dependency::{self, Decision, Dependency, History, Request, locate};
use crate::journal::Start;
use crate::spec::{BackendKind, Spec};

const NAMES_SHOWN: usize = 8;

/// The files beyond its `inputs` that all results of a spec depend on.
fn files_of(_spec: &Spec) -> Vec<Dependency> {
    Vec::new()
}

/// Gives `start` the inputs of the earlier results that still hold.
pub fn check_tuning(
    store: &mut Store,
    start: &mut Start,
    spec: Option<&Spec>,
    options: &Options,
) -> anyhow::Result<()> {
    let mut history = History::read(&store.journal)?;
    let run = store.directory.clone();
    let directory_of = |start: &Start| {
        let file = std::path::absolute(directory::named_file(start, &run)?).ok()?;
        file.parent().filter(|_| file.exists()).map(|parent| locate(parent, &run))
    };
    let request = Request {
        start,
        directory: spec.map(|spec| locate(&spec.directory, &run)),
        directory_of: &directory_of,
        files: spec.map(files_of).unwrap_or_default(),
        is_exact: spec.is_some_and(|spec| spec.backend != BackendKind::Command),
        keep: options.keep_results,
    };
    let files = request.files.clone();
    let Decision { inputs, conditions, changed, results } =
        dependency::decide(&mut history, request);
    tell(&run, &changed, results, options.keep_results);
    start.inputs = inputs;
    store.watch(history.take_survey(Some(conditions)), move |journal| {
        let mut history = History::read_after(journal)?;
        let changed = dependency::changed_meanwhile(&mut history, &files);
        tell_afterwards(&changed);
        Ok(history.take_survey(None))
    });
    Ok(())
}

fn tell(run: &Path, changed: &[String], results: u64, keep: bool) {
    if changed.is_empty() {
        return;
    }
    let what = format!("changed since the last run in {}: {}", run.display(), list(changed));
    let results = if results == 1 { "1 result".into() } else { format!("{results} results") };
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
    let shown = names[..names.len().min(NAMES_SHOWN)].join(", ");
    match names.len().saturating_sub(NAMES_SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

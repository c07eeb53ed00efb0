//! The searches of a run, one for each class of device and problem size, and the choice among them.

use indexmap::IndexMap;

use super::ExportError;
use crate::journal::{
    Compromise, Entry, Finalist, Parameters, Reader, Record, Start, TuningSubject, Verdict,
};
use crate::report::course::Course;
use crate::report::text;
use crate::spec::{Direction, Objective};
use crate::task::{DeviceClass, Outcome};

#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// A device's name, or part of it, in any letter case.
    pub device: Option<String>,
    /// A size's label, or its values alone.
    pub size: Option<String>,
}

#[derive(Debug)]
pub struct Search {
    pub class: DeviceClass,
    pub size: String,
    /// The best result by the search's own measurements, ignoring the finals.
    pub best: Option<Entry>,
    /// The best objective among the results that were not finalists.
    best_of_the_rest: Option<f64>,
    pub verdict: Option<Verdict>,
}

#[derive(Debug)]
pub struct Searches {
    pub tuning: Option<TuningSubject>,
    pub all: Vec<Search>,
    pub compromises: Vec<Compromise>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.device.is_none() && self.size.is_none()
    }

    fn narrow(&self, searches: &mut Vec<Search>) -> Result<(), ExportError> {
        let choices = choices(searches);
        if let Some(wanted) = self.device.as_ref().map(|device| device.to_lowercase()) {
            let name = |search: &Search| text::class(&search.class).to_lowercase();
            let exact = searches.iter().any(|search| name(search) == wanted);
            searches.retain(|s| if exact { name(s) == wanted } else { name(s).contains(&wanted) });
        }
        if let Some(wanted) = self.size.as_deref().map(words) {
            searches.retain(|search| {
                let label = words(&search.size);
                let values = label.iter().map(|word| word.rsplit('=').next().unwrap_or(word));
                label == wanted || values.eq(wanted.iter().copied())
            });
        }
        if searches.is_empty() && !self.is_everything() {
            let fault = "no result is for that --device and --size. This run has:";
            return Err(ExportError::Unsuitable(format!("{fault}{choices}")));
        }
        Ok(())
    }
}

fn words(label: &str) -> Vec<&str> {
    label.split([',', ' ']).filter(|word| !word.is_empty()).collect()
}

fn choices(searches: &[Search]) -> String {
    let each = searches.iter().map(|search| {
        let mut words = vec!["--device".to_owned(), text::class(&search.class)];
        if !search.size.is_empty() {
            words.extend(["--size".to_owned(), search.size.clone()]);
        }
        format!("\n  {}", text::command_line(&words))
    });
    if searches.is_empty() { " nothing yet".into() } else { each.collect() }
}

pub fn verdicts(reader: &mut Reader) -> Result<(Vec<Verdict>, Vec<Compromise>), ExportError> {
    let (mut verdicts, mut compromises) = (Vec::new(), Vec::new());
    for record in reader.conclusions()? {
        match record {
            Record::Verdict(verdict) => verdicts.push(*verdict),
            Record::Compromise(compromise) => compromises.push(compromise),
            _ => {}
        }
    }
    Ok((verdicts, compromises))
}

/// A finalist that was measured again.
pub fn remeasured<'a>(verdict: &'a Verdict, parameters: &Parameters) -> Option<&'a Finalist> {
    let mut finalists = verdict.ranking.iter().chain(&verdict.default);
    finalists.find(|finalist| finalist.rounds > 0 && finalist.parameters == *parameters)
}

impl Searches {
    pub fn find(reader: &mut Reader, selection: &Selection) -> Result<Self, ExportError> {
        let tuning = reader.start().and_then(Start::tuning).cloned();
        let objective = tuning.as_ref().and_then(|tuning| tuning.objectives.first());
        let (verdicts, compromises) = verdicts(reader)?;
        let mut searches = IndexMap::new();
        for entry in reader.results() {
            let entry = entry?;
            let key = (entry.class.clone(), entry.size.clone());
            let search = searches.entry(key).or_insert_with_key(|(class, size)| Search {
                class: class.clone(),
                size: size.clone(),
                best: None,
                best_of_the_rest: None,
                verdict: verdicts.iter().rfind(|v| v.is_for(class, size)).cloned(),
            });
            if let Some(objective) = objective {
                search.add(entry, objective);
            }
        }
        let mut all: Vec<_> = searches.into_values().collect();
        let sizes = tuning.as_ref().map_or(&[][..], |tuning| &tuning.sizes);
        let place = |label: &str| sizes.iter().position(|size| size.label == label);
        all.sort_by_key(|search| (search.class.clone(), place(&search.size)));
        selection.narrow(&mut all)?;
        Ok(Self { tuning, all, compromises })
    }

    pub fn tuning(&self, format: &str) -> Result<&TuningSubject, ExportError> {
        match &self.tuning {
            Some(tuning) if !tuning.objectives.is_empty() => Ok(tuning),
            _ if self.all.is_empty() => Err(ExportError::NothingToExport("the run has no results")),
            _ => Err(ExportError::Unsuitable(format!(
                "--format {format} is for tuning runs, and this journal names no spec; json, csv \
                 and trace suit any run"
            ))),
        }
    }

    /// The single selected search, for a format that can hold only one.
    pub fn only(&self, format: &str) -> Result<Measured<'_>, ExportError> {
        let tuning = self.tuning(format)?;
        match (self.all.as_slice(), tuning.objectives.first()) {
            ([search], Some(objective)) => Ok(Measured::new(tuning, objective, search)),
            ([], _) | (_, None) => Err(ExportError::NothingToExport("the run has no results")),
            (several, _) => Err(ExportError::Unsuitable(format!(
                "--format {format} holds one device and one problem size. Choose one of:{}",
                choices(several)
            ))),
        }
    }

    pub fn holds(&self, entry: &Entry) -> bool {
        self.all.iter().any(|search| search.holds(entry))
    }
}

impl Search {
    fn add(&mut self, entry: Entry, objective: &Objective) {
        let Some(value) = entry.objective.filter(|_| entry.outcome == Outcome::Ok) else { return };
        let beats = |rival: f64| objective.cost(value) < objective.cost(rival);
        if self.finalist(&entry).is_none() && self.best_of_the_rest.is_none_or(beats) {
            self.best_of_the_rest = Some(value);
        }
        if self.best.as_ref().and_then(|best| best.objective).is_none_or(beats) {
            self.best = Some(entry);
        }
    }

    fn holds(&self, entry: &Entry) -> bool {
        (&self.class, &self.size) == (&entry.class, &entry.size)
    }

    fn finalist(&self, entry: &Entry) -> Option<&Finalist> {
        remeasured(self.verdict.as_ref()?, &entry.parameters)
    }

    pub fn winner(&self) -> Option<&Finalist> {
        self.verdict.as_ref()?.ranking.first()
    }
}

/// One search, exported for a program that takes the best value to be the winner.
///
/// Finalists get their values from the finals, which chose our winner. If those values are not
/// comparable with the search's, they are all scaled so that the winner's equals the search's best.
pub struct Measured<'a> {
    pub tuning: &'a TuningSubject,
    pub objective: &'a Objective,
    pub search: &'a Search,
    /// Set if the finalists are scaled: the winner's result in the finals, and the search's best
    /// entry.
    anchor: Option<(&'a Finalist, &'a Entry)>,
}

impl<'a> Measured<'a> {
    fn new(tuning: &'a TuningSubject, objective: &'a Objective, search: &'a Search) -> Self {
        let anchor = search.winner().zip(search.best.as_ref()).filter(|(winner, _)| {
            let beats_it = |rest| objective.cost(rest) < objective.cost(winner.objective);
            let unlike = search.verdict.as_ref().is_some_and(|v| v.sharing != search.class.sharing);
            winner.rounds > 0 && (unlike || search.best_of_the_rest.is_some_and(beats_it))
        });
        Self { tuning, objective, search, anchor }
    }

    pub fn objective_names(&self) -> Vec<&str> {
        self.tuning.objectives.iter().map(|objective| objective.name.as_str()).collect()
    }

    pub fn higher_is_better(&self) -> Vec<bool> {
        self.tuning.objectives.iter().map(|each| each.direction == Direction::Maximize).collect()
    }

    pub fn remarks(&self) -> Vec<String> {
        let moved =
            self.anchor.and_then(|(winner, best)| Some((winner.objective, best.objective?)));
        let remark = moved.map(|(from, to)| {
            format!(
                "the finalists' second measurement cannot be ranked with the search's figures, so \
                 it was scaled to them: the winner's {} is given as {}. `remeasured` holds the \
                 figures as they were taken",
                text::score(self.objective, from),
                text::score(self.objective, to)
            )
        });
        remark.into_iter().collect()
    }

    /// Visits each result with its Unix time and, for a finalist, its unscaled value from the
    /// finals.
    pub fn each(
        &self,
        reader: &mut Reader,
        mut visit: impl FnMut(Entry, f64, Option<f64>) -> Result<(), ExportError>,
    ) -> Result<(), ExportError> {
        let mut course = Course::default();
        let mut written = Ok(());
        reader.records(|record, counts| {
            course.see(&record);
            if let Record::Result(mut entry) = record
                && counts
                && written.is_ok()
                && self.search.holds(&entry)
            {
                let finalist =
                    self.search.finalist(&entry).filter(|_| entry.outcome == Outcome::Ok);
                if let Some(finalist) = finalist {
                    self.replace_figures(&mut entry, finalist);
                }
                let time = course.unix_time + entry.at;
                written = visit(*entry, time, finalist.map(|finalist| finalist.objective));
            }
        })?;
        written
    }

    fn replace_figures(&self, entry: &mut Entry, finalist: &Finalist) {
        let (mut objective, mut time) = (finalist.objective, finalist.time);
        if let Some((winner, best)) = self.anchor {
            objective = moved(objective, Some(winner.objective), best.objective);
            time = time.map(|time| moved(time, winner.time, best.time));
        } else {
            entry.metrics.extend(finalist.metrics.clone());
        }
        (entry.objective, entry.time) = (Some(objective), time.or(entry.time));
    }

    /// The time, the metrics and the objective of a configuration that worked.
    pub fn figures(&self, entry: &Entry) -> IndexMap<String, f64> {
        let mut figures: IndexMap<_, _> =
            entry.time.map(|t| ("time".into(), t)).into_iter().collect();
        figures
            .extend(entry.metrics.iter().filter(|m| m.0 != "time").map(|(k, &v)| (k.clone(), v)));
        figures.extend(entry.objective.map(|value| (self.objective.name.clone(), value)));
        figures
    }
}

/// Scales or shifts `value` by the transformation that maps `from` to `to`. The order of values
/// stays.
fn moved(value: f64, from: Option<f64>, to: Option<f64>) -> f64 {
    match from.zip(to) {
        Some((from, to)) if from > 0.0 && to > 0.0 => value / from * to,
        Some((from, to)) => value - from + to,
        None => value,
    }
}

//! The closing summary: what won, whether to believe it, what failed, and what to do next.

use std::path::Path;

use super::failures::Cause;
use super::text::{self, count, counted, duration, number, one_line, percent, printable};
use super::{Overview, Palette, bottleneck, live, terminal};
use crate::journal::{Compromise, Ending, Finalist, Verdict};
use crate::spec::Objective;
use crate::task::{Outcome, Sharing};

const ROWS_OF_ONE_SEARCH: usize = 10;
const ROWS_OF_SEVERAL: usize = 3;
const PARAMETERS_THAT_FIT: usize = 5;
const CAUSES_LISTED: usize = 5;
const JOBS_LISTED: usize = 10;
const MESSAGE_LINES: usize = 30;
/// Below this rank correlation, timing under sharing may have missed the real winner.
const POOR_AGREEMENT: f64 = 0.8;

type Paragraph = Vec<String>;

/// The winners and the failures.
pub fn results(overview: &Overview, directory: Option<&Path>, palette: Palette) -> String {
    let mut paragraphs = Vec::new();
    if overview.has_one_configuration() && !overview.verdicts.is_empty() {
        paragraphs.extend(overview.verdicts.iter().map(|verdict| only_result(verdict, palette)));
    } else if let Some(tuning) = overview.tuning() {
        let rows = if overview.verdicts.len() > 1 { ROWS_OF_SEVERAL } else { ROWS_OF_ONE_SEARCH };
        let is_unfinished = matches!(overview.ending, Some(Ending::Interrupted(_)));
        let title = if is_unfinished { "Best so far:" } else { "Winner:" };
        for verdict in &overview.verdicts {
            paragraphs.push(ranking(verdict, &tuning.objectives, rows, palette));
            paragraphs.push(winner(verdict, &tuning.objectives, title, palette));
            paragraphs.push(pareto_front(verdict, &tuning.objectives, palette));
        }
        paragraphs.extend(overview.compromises.iter().map(|each| compromise(each, palette)));
        if overview.verdicts.is_empty()
            && let Some((score, parameters)) = live::best(overview)
        {
            paragraphs.push(vec![format!("Best so far: {}  {parameters}", palette.good(score))]);
        }
    }
    paragraphs.push(match overview.is_batch() {
        true => failed_jobs(overview, directory, palette),
        // `why_no_winner` tells all of a lone failure.
        false if overview.has_one_configuration() && overview.finished() == 1 => vec![],
        false => failed_configurations(overview, palette),
    });
    join(paragraphs)
}

/// The counts and, with `advice`, the bottleneck.
pub fn account(overview: &Overview, advice: bool, palette: Palette) -> String {
    let tally = &overview.tally;
    let mut counts = counted(overview.finished(), overview.noun());
    if tally.reused > 0 {
        let source =
            if overview.builds_only { "already in the cache" } else { "reused from the journal" };
        counts += &format!(" ({} {source})", count(tally.reused));
    }
    counts += &format!(" in {}", duration(overview.wall()));
    if overview.finished() > 0 {
        counts += &format!(": {}", overview.outcomes());
    }
    let mut lines = vec![palette.strong(counts + ".")];
    if !overview.doubts.is_empty() {
        let each = overview
            .doubts
            .iter()
            .map(|(doubt, &n)| format!("{} {doubt}{}", count(n), gloss(doubt)));
        let doubts = one_line(&each.collect::<Vec<_>>().join(", "), 300);
        lines.push(format!("Times marked as doubtful: {doubts}."));
    }
    lines.extend(bottleneck::sentence(overview).filter(|_| advice));
    lines.join("\n")
}

fn gloss(doubt: &str) -> &'static str {
    match doubt {
        "unsteady" => " (uncertain by over 5%; is the machine busy?)",
        "throttled" => " (the GPU lowered its clock)",
        "foreign_process" => " (another program was on the GPU)",
        "launch_delay" => " (the host's delay may be in the time)",
        _ => "",
    }
}

pub fn how_to_resume(overview: &Overview) -> String {
    let words = overview.start.as_ref().map_or(&[][..], |start| &start.command);
    let (ours, theirs) =
        words.split_at(words.iter().position(|w| w == "--").unwrap_or(words.len()));
    let command = text::command_line(ours.iter().filter(|&word| word != "--fresh").chain(theirs));
    let under_slurm = overview.start.as_ref().is_some_and(|start| start.slurm_job.is_some());
    let place = if under_slurm { " in a new job or step" } else { "" };
    format!(
        "{} saved. To resume, run this again{place}:\n  {}",
        counted(overview.finished(), "result"),
        printable(&command)
    )
}

/// Why a run that ended by itself has no winner.
pub fn why_no_winner(overview: &Overview) -> Option<String> {
    let is_over = matches!(overview.ending, Some(Ending::Done | Ending::Unable(_)));
    if !is_over || overview.is_batch() || overview.failed() < overview.finished() {
        return None;
    }
    let cause = *overview.failures.commonest_first().first()?;
    let example = cause.examples.first()?;
    let opening = match overview.failures.causes().all(|c| c.outcome == Outcome::CompileFailed) {
        true => "nothing compiled. The compiler said".to_owned(),
        false => format!("no configuration worked. The commonest failure is {}", cause.outcome),
    };
    let message = if example.message.is_empty() { &cause.headline } else { &example.message };
    // The driver's own account of why it gave up may have quoted it already.
    let is_quoted = |why: &str| {
        why.contains(&cause.headline)
            || message.lines().next().is_some_and(|line| why.contains(line))
    };
    if matches!(&overview.ending, Some(Ending::Unable(why)) if is_quoted(why)) {
        return None;
    }
    if overview.has_one_configuration() {
        let task = one_line(&example.task, 2000);
        return Some(format!("{} with {task}:\n{}", cause.outcome, printable(message.trim_end())));
    }
    let lines: Vec<_> = message.trim_end().lines().collect();
    let error = lines.iter().position(|line| line.contains(&cause.headline)).unwrap_or(0);
    let skipped = if error + 5 > MESSAGE_LINES { error.saturating_sub(2) } else { 0 };
    let shown = lines.iter().skip(skipped).take(MESSAGE_LINES);
    let mut text = format!("{opening}, for {}:", one_line(&example.task, 300));
    text.extend(shown.map(|line| format!("\n  {}", one_line(line, 400))));
    if lines.len() > MESSAGE_LINES {
        text += "\n  (`ktune-slurm once` shows the whole message)";
    }
    Some(text)
}

fn join(paragraphs: Vec<Paragraph>) -> String {
    let written = paragraphs.into_iter().filter(|lines| !lines.is_empty());
    written.map(|lines| lines.join("\n")).collect::<Vec<_>>().join("\n\n")
}

fn heading(name: &str) -> String {
    match text::unit(name) {
        "" => name.to_owned(),
        unit => format!("{name} ({unit})"),
    }
}

pub(super) fn figure(finalist: &Finalist, objectives: &[Objective], name: &str) -> Option<f64> {
    if objectives.first().is_some_and(|first| first.name == name) {
        return Some(finalist.objective);
    }
    finalist.time.filter(|_| name == "time").or_else(|| finalist.metrics.get(name).copied())
}

fn finalists_table(
    finalists: &[Finalist],
    objectives: &[Objective],
    palette: Palette,
) -> Paragraph {
    let Some(first) = finalists.first() else { return vec![] };
    let mut figures: Vec<_> = objectives.iter().map(|objective| objective.name.as_str()).collect();
    figures.extend((first.time.is_some() && !figures.contains(&"time")).then_some("time"));
    let has_spread = finalists.iter().any(|finalist| finalist.spread.is_some());
    let mut header = vec!["#".to_owned()];
    // Many parameters would not fit, and the winner's line has those on which all agree.
    let is_crowded = first.parameters.len() > PARAMETERS_THAT_FIT && finalists.len() > 1;
    let varies =
        |name: &str| finalists.iter().any(|f| f.parameters.get(name) != first.parameters.get(name));
    let names: Vec<_> =
        first.parameters.keys().filter(|name| !is_crowded || varies(name)).collect();
    header.extend(names.iter().map(|&name| name.clone()));
    header.extend(figures.iter().map(|name| heading(name)));
    header.extend(has_spread.then(|| "spread".to_owned()));
    let rows = finalists.iter().enumerate().map(|(index, finalist)| {
        let mut row = vec![(index + 1).to_string()];
        let values = names.iter().map(|&name| finalist.parameters.get(name).map(text::value));
        row.extend(values.map(Option::unwrap_or_default));
        let figures = figures.iter().map(|name| figure(finalist, objectives, name));
        row.extend(figures.map(|value| value.map(number).unwrap_or_default()));
        let spread = finalist.spread.map(|spread| format!("±{}", percent(spread)));
        row.extend(has_spread.then(|| spread.unwrap_or_default()));
        row.extend(finalist.tied.then(|| "tied".to_owned()));
        row.extend((finalist.rounds == 0 && first.rounds > 0).then(|| "measured once".to_owned()));
        row
    });
    terminal::table(&header, &rows.collect::<Vec<_>>(), palette)
}

/// Every figure of a configuration that had no rivals.
fn only_result(verdict: &Verdict, palette: Palette) -> Paragraph {
    let Some(only) = verdict.ranking.first() else { return vec![] };
    let parameters = one_line(&text::assignments(&only.parameters), 2000);
    let place = one_line(&text::search(&verdict.class, &verdict.size), 200);
    let mut lines = vec![format!("{} works on {place}", palette.good(parameters))];
    let metrics = only.metrics.iter().map(|(name, &value)| (name.as_str(), value));
    let figures = only
        .time
        .map(|time| ("time", time))
        .into_iter()
        .chain(metrics.filter(|metric| metric.0 != "time"));
    let figures: Vec<_> =
        figures.map(|(name, value)| (one_line(&heading(name), 60), value)).collect();
    let width = figures.iter().map(|(name, _)| name.chars().count()).max().unwrap_or_default();
    lines
        .extend(figures.iter().map(|(name, value)| format!("  {name:width$}  {}", number(*value))));
    lines
}

fn ranking(
    verdict: &Verdict,
    objectives: &[Objective],
    rows: usize,
    palette: Palette,
) -> Paragraph {
    let place = one_line(&text::search(&verdict.class, &verdict.size), 200);
    if verdict.ranking.is_empty() {
        return vec![palette.bad(format!("No winner on {place}."))];
    }
    let mut lines = vec![palette.strong(format!("The best on {place}"))];
    let shown = &verdict.ranking[..rows.min(verdict.ranking.len())];
    lines.extend(finalists_table(shown, objectives, palette));
    let cost = |each: &Finalist| objectives.first().map(|objective| objective.cost(each.objective));
    if shown.iter().any(|each| each.rounds == 0 && cost(each) < cost(&shown[0])) {
        let remark =
            "  Those measured once were timed earlier, and do not compare with the finalists.";
        lines.push(palette.faint(remark));
    }
    lines
}

fn winner(verdict: &Verdict, objectives: &[Objective], title: &str, palette: Palette) -> Paragraph {
    let (Some(winner), Some(objective)) = (verdict.ranking.first(), objectives.first()) else {
        return vec![];
    };
    let parameters = one_line(&text::assignments(&winner.parameters), 2000);
    let mut figures = text::score(objective, winner.objective);
    figures.extend(winner.spread.map(|spread| format!(" ±{}", percent(spread))));
    figures.extend(gain(verdict, objective).map(|gain| format!(", {gain}")));
    let mut lines = vec![format!("{} {parameters}", palette.good(title)), format!("  {figures}.")];
    lines.extend(evidence(verdict, objective).iter().map(|sentence| format!("  {sentence}")));
    lines
}

/// How the winner compares with the spec's default configuration.
pub(super) fn gain(verdict: &Verdict, objective: &Objective) -> Option<String> {
    let (winner, default) = (verdict.ranking.first()?, verdict.default.as_ref()?);
    let score = text::score(objective, default.objective);
    if winner.parameters == default.parameters {
        return Some("which is the default configuration".into());
    }
    if default.tied {
        return Some(format!("tied with the default configuration ({score})"));
    }
    let (low, high) =
        (winner.objective.min(default.objective), winner.objective.max(default.objective));
    if low <= 0.0 || objective.cost(winner.objective) > objective.cost(default.objective) {
        return Some(format!("against {score} for the default configuration"));
    }
    let ratio = high / low;
    Some(match (objective.name == "time", ratio >= 1.5) {
        (true, true) => format!("{ratio:.2} times as fast as the default ({score})"),
        (true, false) => format!("{} faster than the default ({score})", percent(ratio - 1.0)),
        (false, true) => format!("{ratio:.2} times as good as the default ({score})"),
        (false, false) => format!("{} better than the default ({score})", percent(ratio - 1.0)),
    })
}

/// Sentences on how far the winner can be trusted.
pub(super) fn evidence(verdict: &Verdict, objective: &Objective) -> Vec<String> {
    let Some((winner, rivals)) = verdict.ranking.split_first() else { return vec![] };
    let mut sentences = Vec::new();
    let tied = rivals.iter().filter(|rival| rival.tied).count() as u64;
    let conditions = match verdict.sharing {
        Sharing::Alone if verdict.class.sharing == Sharing::Alone => String::new(),
        Sharing::Alone => ", alone on the device".into(),
        sharing => format!(" ({sharing})"),
    };
    let rounds =
        format!("Measured again in {}{conditions}", counted(winner.rounds.into(), "round"));
    let lead = rivals.first().filter(|second| second.rounds > 0 && winner.objective != 0.0).map(
        |second| {
            (objective.cost(second.objective) - objective.cost(winner.objective))
                / winner.objective.abs()
        },
    );
    sentences.push(match (winner.rounds, tied, lead) {
        (0, 0, _) => "It was not measured again, so it may owe its place to noise.".into(),
        (0, _, _) => format!("It is tied with {}.", counted(tied, "other")),
        (_, 0, Some(1.0..)) => format!("{rounds}: no other comes close."),
        (_, 0, Some(lead)) => format!("{rounds}: the runner-up is {} behind.", percent(lead)),
        (_, 0, None) => format!("{rounds}."),
        _ => format!("{rounds}: it is tied with {}, within the noise.", counted(tied, "other")),
    });
    sentences.extend(verdict.rank_agreement.map(|agreement| {
        let fact = format!("a rank agreement of {agreement:.2} with times taken alone");
        match agreement < POOR_AGREEMENT {
            true => format!(
                "Sharing distorted the search, with {fact}; tune without sharing to be sure."
            ),
            false => format!("Sharing kept the order, with {fact}."),
        }
    }));
    if !verdict.stopped.is_empty() {
        let why = one_line(verdict.stopped.trim_end_matches('.'), 200);
        sentences.push(format!("The search ended: {why}."));
    }
    sentences
}

fn pareto_front(verdict: &Verdict, objectives: &[Objective], palette: Palette) -> Paragraph {
    let front = &verdict.pareto;
    if front.is_empty() {
        return vec![];
    }
    // Evenly spaced, so that both ends of the trade-off are among them.
    let rows = front.len().min(ROWS_OF_ONE_SEARCH);
    let spaced = (0..rows).filter_map(|row| front.get(row * (front.len() - 1) / (rows - 1).max(1)));
    let mut title =
        format!("The Pareto front has {}", counted(front.len() as u64, "configuration"));
    title.extend((rows < front.len()).then(|| format!(", among them these {rows}")));
    let mut lines = vec![palette.strong(title)];
    lines.extend(finalists_table(&spaced.cloned().collect::<Vec<_>>(), objectives, palette));
    lines
}

fn compromise(compromise: &Compromise, palette: Palette) -> Paragraph {
    let class = one_line(&text::class(&compromise.class), 200);
    let parameters = one_line(&text::assignments(&compromise.parameters), 2000);
    let title = palette.good(format!("Best compromise over all sizes on {class}:"));
    vec![format!("{title} {parameters}"), format!("  {}", losses(compromise))]
}

pub(super) fn losses(compromise: &Compromise) -> String {
    let each = compromise
        .losses
        .iter()
        .map(|(size, &loss)| format!("{} at {}", percent(loss), one_line(size, 100)));
    format!("Against each size's best it loses {}.", each.collect::<Vec<_>>().join(", "))
}

fn describe(cause: &Cause) -> String {
    match cause.headline.as_str() {
        "" => cause.outcome.to_string(),
        headline => format!("{}: {}", cause.outcome, one_line(headline, 160)),
    }
}

fn failed_configurations(overview: &Overview, palette: Palette) -> Paragraph {
    let causes = overview.failures.commonest_first();
    let Some(commonest) = causes.first() else { return vec![] };
    let width = count(commonest.count).len();
    let failed = counted(overview.failures.count(), "configuration");
    let mut lines = vec![palette.doubtful(format!("{failed} failed"))];
    for cause in causes.iter().take(CAUSES_LISTED) {
        lines.push(format!("  {:>width$} {}", count(cause.count), describe(cause)));
        lines.extend(cause.examples.first().map(|example| {
            let which = if cause.count == 1 { "with" } else { "first with" };
            palette.faint(format!("  {:width$} {which} {}", "", one_line(&example.task, 300)))
        }));
    }
    let unlisted: u64 = causes.iter().skip(CAUSES_LISTED).map(|cause| cause.count).sum();
    lines.extend((unlisted > 0).then(|| format!("  and {} for other causes", count(unlisted))));
    lines
}

fn failed_jobs(overview: &Overview, directory: Option<&Path>, palette: Palette) -> Paragraph {
    let causes = overview.failures.commonest_first();
    if causes.is_empty() {
        return vec![];
    }
    // Every cause gets an example before any gets a second.
    let mut listed: Vec<_> = (0..JOBS_LISTED)
        .flat_map(|nth| {
            causes.iter().filter_map(move |cause| Some((cause, cause.examples.get(nth)?)))
        })
        .take(JOBS_LISTED)
        .collect();
    listed.sort_by_key(|(_, example)| example.job);
    let failed = overview.failures.count();
    let mut lines = vec![palette.bad(format!("{} failed", counted(failed, "sub-job")))];
    for (cause, example) in &listed {
        let number = example.job.unwrap_or_default();
        lines.push(format!("  #{number}  {}", one_line(&example.task, 200)));
        let why = example.message.lines().next().unwrap_or(&cause.headline);
        let (why, node) = (one_line(why, 160), one_line(&example.node, 60));
        lines.push(format!("      {} on {node}: {why}", cause.outcome));
        match directory.map(|directory| (directory, example.log(directory))) {
            Some((_, Some((path, tail)))) => {
                let last = tail.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
                let path = one_line(&path.to_string_lossy(), 1000);
                lines.push(format!("      {}: {}", palette.faint(path), one_line(last, 160)));
            }
            Some((directory, None)) => {
                let path = directory.join(format!("logs/{number}.err"));
                let path = one_line(&path.to_string_lossy(), 1000);
                lines.push(palette.faint(format!("      nothing in {path}")));
            }
            None => {}
        }
    }
    let unlisted = failed.saturating_sub(listed.len() as u64);
    lines.extend((unlisted > 0).then(|| format!("  and {} more, in the report", count(unlisted))));
    lines
}

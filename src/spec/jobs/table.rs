//! One job for each row of a table, from a command with a `{name}` for each column.

use std::path::Path;

use super::rows::{self, Row, Table};
use super::{JobSpec, LARGEST_FILE_MIB};
use crate::expr::Value;
use crate::spec::command::PARAMETER_PREFIX;
use crate::spec::error::{Checked, Flaw};
use crate::spec::template::{Part, placeholders, shell_script};
use crate::spec::text::TextFile;
use crate::spec::words::only_match;
use crate::spec::{CommandLine, SpecError, yaml};

const SETTING_PREFIX: &str = "ktune_";
const SETTINGS: [&str; 3] = ["ktune_gpus", "ktune_timeout", "ktune_retries"];

/// Each value fills in its word letter for letter, and no shell reads it.
pub fn from_table(table: &Path, template: &[String]) -> Result<Vec<JobSpec>, SpecError> {
    if template.is_empty() {
        return Err(SpecError::new("a table needs a command, such as `-- ./solver --tile {tile}`"));
    }
    let words: Vec<_> = template.iter().map(|word| placeholders(word)).collect();
    if let Some(name) = shell_script(template).and_then(|at| names(&words[at]).next()) {
        return Err(SpecError::new(format!(
            "`{{{name}}}` is inside a shell script, which would run its value as code; write \
             \"${PARAMETER_PREFIX}{name}\" there instead"
        )));
    }
    let mut file = TextFile::read(table, LARGEST_FILE_MIB)?;
    yaml::join_surrogates(&mut file.text);
    let extension = table.extension().unwrap_or_default().to_ascii_lowercase();
    let is_yaml = matches!(extension.to_str(), Some("yaml" | "yml" | "json"))
        || file.text.trim_start().starts_with(['-', '[', '{']);
    let read = if is_yaml { rows::of_yaml } else { rows::of_csv };
    read(&file.text)
        .and_then(|table| jobs(&respelled(table, &words), &words))
        .map_err(|flaw| flaw.into_error(&file))
}

fn names<'a>(word: &[Part<'a>]) -> impl Iterator<Item = &'a str> {
    word.iter().filter_map(|part| match part {
        Part::Placeholder(name) => Some(*name),
        Part::Text(_) => None,
    })
}

/// Gives a column the letter case that the command spells it in.
fn respelled(mut table: Table, words: &[Vec<Part>]) -> Table {
    for name in words.iter().flat_map(|word| names(word)) {
        let found = only_match(name, table.columns.iter().map(String::as_str)).map(str::to_owned);
        if let Some(column) =
            table.columns.iter_mut().find(|column| Some(&**column) == found.as_ref())
        {
            *column = name.into();
        }
    }
    table
}

fn jobs(table: &Table, words: &[Vec<Part>]) -> Checked<Vec<JobSpec>> {
    let flaw = |message: String| Flaw::new(table.header.clone(), message);
    let columns = || table.columns.iter().map(String::as_str);
    if table.rows.is_empty() {
        return Err(flaw("the table has no rows".into())
            .help("the first row names the columns, and each other is a job"));
    }
    if let Some(name) =
        words.iter().flat_map(|word| names(word)).find(|name| columns().all(|known| known != *name))
    {
        return Err(flaw(format!("the command has `{{{name}}}`, but no column has that name"))
            .suggest(name, columns()));
    }
    let is_unknown =
        |name: &String| name.starts_with(SETTING_PREFIX) && !SETTINGS.contains(&name.as_str());
    if let Some(name) = columns().map(str::to_lowercase).find(is_unknown) {
        return Err(flaw(format!("unknown setting `{name}`")).suggest(&name, SETTINGS));
    }
    table.rows.iter().map(|row| job(table, row, words)).collect()
}

fn job(table: &Table, row: &Row, words: &[Vec<Part>]) -> Checked<JobSpec> {
    let flaw = |message: String| Flaw::new(row.span.clone(), message);
    let cells = || {
        table
            .columns
            .iter()
            .zip(&row.cells)
            .filter_map(|(name, cell)| Some((name, cell.as_deref()?)))
    };
    if cells().any(|(_, text)| text.contains('\0')) {
        return Err(flaw("a value holds a NUL character".into()));
    }
    let fill = |part: &Part| match *part {
        Part::Text(text) => Ok(text.to_owned()),
        Part::Placeholder(name) => match cells().find(|(column, _)| *column == name) {
            Some((_, text)) => Ok(text.to_owned()),
            None => Err(flaw(format!("this row has no value for `{name}`"))),
        },
    };
    let words: Vec<String> =
        words.iter().map(|word| word.iter().map(fill).collect()).collect::<Checked<_>>()?;
    let display =
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| words.join(" "));
    let mut job = JobSpec::new(CommandLine { words, environment: Vec::new() }, display);
    for (name, text) in cells() {
        if let Some(setting) = name.to_lowercase().strip_prefix(SETTING_PREFIX) {
            job.set(setting, text).map_err(flaw)?;
            continue;
        }
        let number = Value::parse_number(text).filter(|number| number.to_string() == text);
        job.parameters.push((name.clone(), number.unwrap_or_else(|| text.into())));
        job.command.environment.push((format!("{PARAMETER_PREFIX}{name}"), text.into()));
    }
    Ok(job)
}

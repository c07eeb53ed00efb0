//! A table of text, and the reader of CSV files.

use std::ops::Range;

use super::cells::{Cells, Rows};
use super::{LONGEST_LINE, Limit};
use crate::spec::flaw::{Checked, Flaw};
use crate::spec::words::is_identifier;

const MOST_COLUMNS: usize = 1024;

pub struct Table {
    pub columns: Vec<String>,
    pub header: Range<usize>,
    pub cells: Cells,
}

impl Table {
    pub fn new(header: Range<usize>) -> Self {
        Self { columns: Vec::new(), header, cells: Cells::Rows(Rows::default()) }
    }

    /// Spaces and hyphens in a name become `_`, so that it can name a variable.
    pub fn add_column(&mut self, title: &str, span: &Range<usize>) -> Checked<()> {
        let name = column_name(title);
        let flaw = |message: String| {
            Err(Flaw::new(span.clone(), message)
                .help("the first row names the columns, with letters, digits and `_`"))
        };
        if !is_identifier(&name) {
            return flaw(format!("`{title}` cannot name a column"));
        }
        if self.columns.contains(&name) {
            return flaw(format!("two columns are named `{name}`"));
        }
        if self.columns.len() >= MOST_COLUMNS {
            return flaw(format!("a table has {MOST_COLUMNS} columns at most"));
        }
        self.columns.push(name);
        Ok(())
    }
}

pub fn column_name(title: &str) -> String {
    title.trim().replace([' ', '-', '\u{a0}'], "_")
}

/// Refuses a file past a limit without parsing it, which takes much longer.
fn check_size(text: &str, start: usize, limit: Limit) -> Checked<()> {
    let (mut end, mut records, mut is_quoted) = (start, 0_usize, false);
    for line in text[start..].split_inclusive('\n') {
        let span = end..end + line.len();
        end = span.end;
        if line.len() > LONGEST_LINE + 1 {
            return Err(Flaw::new(span, "this line is longer than the limit of 128 KiB"));
        }
        if !is_quoted && !line.starts_with('#') && line.contains(char::is_alphanumeric) {
            // The first record names the columns.
            limit.check(records).map_err(|cause| Flaw::new(span, cause))?;
            records += 1;
        }
        is_quoted ^= line.bytes().fold(false, |odd, byte| odd ^ (byte == b'"'));
    }
    Ok(())
}

pub fn of_csv(text: &str, limit: Limit) -> Checked<Table> {
    let (start, delimiter) = find_header(text);
    check_size(text, start, limit)?;
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    let mut reader = reader.from_reader(&text.as_bytes()[start..]);
    let (mut table, mut rows) = (Table::new(start..text.len()), Rows::default());
    let mut layout = Layout { delimiter, named: Vec::new(), width: 0 };
    let mut record = csv::StringRecord::new();
    loop {
        let from = start + reader.position().byte() as usize;
        let more = reader
            .read_record(&mut record)
            .map_err(|error| Flaw::new(from..from, error.to_string()))?;
        if !more {
            return Ok(Table { cells: Cells::Rows(rows), ..table });
        }
        let raw = text.get(from..start + reader.position().byte() as usize).unwrap_or_default();
        let span = from + raw.len() - raw.trim_start_matches('\n').len()..from + raw.len();
        if record.iter().all(str::is_empty) || is_comment(raw.trim_start()) {
            continue;
        }
        if record.iter().any(|field| field.contains('\n')) && raw.matches('"').count() % 2 == 1 {
            return Err(Flaw::new(span, "a quote is never closed"));
        }
        if table.columns.is_empty() {
            for (at, title) in record.iter().enumerate().filter(|(_, title)| !title.is_empty()) {
                table.add_column(title.trim_matches('"'), &span)?;
                layout.named.push(at);
            }
            (table.header, layout.width) = (span, record.len());
            continue;
        }
        let cells = layout.cells(&record, raw, &table.columns, &span)?;
        rows.push(cells.into_iter().enumerate().filter(|(_, text)| !text.is_empty()), &span)?;
        limit.check(rows.count()).map_err(|cause| Flaw::new(span, cause))?;
    }
}

/// Where a CSV file's columns are among the fields of a record.
struct Layout {
    delimiter: u8,
    /// Spreadsheets save unnamed, empty fields too.
    named: Vec<usize>,
    width: usize,
}

impl Layout {
    fn cells<'a>(
        &self,
        record: &'a csv::StringRecord,
        raw: &str,
        columns: &[String],
        span: &Range<usize>,
    ) -> Checked<Vec<&'a str>> {
        let flaw = |message: String| Flaw::new(span.clone(), message);
        let is_unnamed = |(at, field): (usize, &str)| {
            // pandas and R number the rows in a first column with no name.
            let is_row_number = at == 0 && field.parse::<u64>().is_ok();
            !field.is_empty() && self.named.binary_search(&at).is_err() && !is_row_number
        };
        if self.named.last() >= Some(&record.len()) || record.iter().enumerate().any(is_unnamed) {
            let message = match (record.len(), self.width) {
                (fields, width) if fields == width => {
                    "this row has a value in a column with no name".into()
                }
                (fields, width) => {
                    format!("this row has {fields} fields, but the first row has {width}")
                }
            };
            return Err(flaw(message).help(
                "the first row names the columns; remove titles and notes, and quote a value that \
                 holds the separator",
            ));
        }
        let fields: Vec<_> = self.named.iter().map(|&at| unquoted(&record[at], raw)).collect();
        if fields.iter().zip(columns).all(|(field, name)| column_name(field) == *name) {
            return Err(flaw("this row repeats the names of the columns".into()).help("remove it"));
        }
        if let Some(field) =
            fields.iter().find(|field| self.delimiter != b',' && has_decimal_comma(field))
        {
            return Err(flaw(format!(
                "`{field}` could be one number with a decimal comma, or two"
            ))
            .help("write a decimal point; if the comma is meant, use a YAML table"));
        }
        Ok(fields)
    }
}

/// In `a, "b"` the space hides the quotes from the CSV reader.
fn unquoted<'a>(field: &'a str, raw: &str) -> &'a str {
    let inner = field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.filter(|_| raw.contains(&format!(" {field}"))).unwrap_or(field)
}

fn is_comment(line: &str) -> bool {
    line.starts_with("# ") || line.trim_end() == "#"
}

fn has_decimal_comma(field: &str) -> bool {
    field.matches(',').count() == 1
        && !field.contains('.')
        && field.replace(',', ".").parse::<f64>().is_ok()
}

/// Where the first row starts, after comments and Excel's `sep=;`, and what separates its fields.
fn find_header(text: &str) -> (usize, u8) {
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        if let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', stated] =
            *line.trim_end_matches('\n').as_bytes()
        {
            return (start + line.len(), stated);
        }
        if !line.trim().is_empty() && !line.starts_with('#') {
            let counts = [b'|', b'\t', b';', b','].map(|sign| {
                (line.bytes().take(LONGEST_LINE).filter(|&byte| byte == sign).count(), sign)
            });
            return (
                start,
                counts.into_iter().max_by_key(|&(count, _)| count).map_or(b',', |(_, sign)| sign),
            );
        }
        start += line.len();
    }
    (start, b',')
}

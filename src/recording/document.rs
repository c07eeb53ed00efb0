//! Reads a JSON recording one result at a time, so that an unfinished file still loads.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::json::{Object, first_name};
use super::table::Table;
use super::text::ACCEPTED;
use super::{kernel_tuner, t4};

#[derive(Default)]
struct Document {
    /// Everything but the results.
    header: Object,
    table: Table,
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    KernelTuner,
    T4,
}

pub fn read(bytes: &[u8]) -> Result<Table, String> {
    let (mut document, mut ending) = parse(bytes, Object::new());
    if document.format == Some(Format::KernelTuner) && document.table.names().is_empty() {
        // A tool that sorts keys puts the parameters' names after the results.
        (document, ending) = parse(bytes, document.header);
    }
    let Document { header, mut table, format } = document;
    if let Some(format) = format {
        check_version(format, &header, bytes, ending.is_err())?;
    }
    match ending {
        Err(error) if format == Some(Format::KernelTuner) && is_at_open_end(&error, bytes) => {
            let end = bytes.trim_ascii_end();
            if !(error.is_eof() && (end.ends_with(b"},") || end.ends_with(b"}"))) {
                table.warnings.push("its last result is cut short, and was left out".into());
            }
        }
        Err(error) if error.is_eof() => {
            return Err(format!("the file is cut short at line {}; copy it again", error.line()));
        }
        Err(error) if error.is_data() => return Err(format!("{error}\n{ACCEPTED}")),
        Err(error) => {
            return Err(format!("the JSON is damaged: {error}; correct or remove that line"));
        }
        Ok(()) => {}
    }
    match format {
        Some(Format::KernelTuner) => kernel_tuner::read_header(&header, &mut table)?,
        Some(Format::T4) => t4::read_header(&header, &mut table)?,
        None => return Err(format!("this file is {}.\n{ACCEPTED}", other_format(&header))),
    }
    Ok(table)
}

fn parse(bytes: &[u8], header: Object) -> (Document, serde_json::Result<()>) {
    let mut document = Document { header, ..Document::default() };
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let ending = json.deserialize_map(&mut document).and_then(|()| json.end());
    (document, ending)
}

fn check_version(
    format: Format,
    header: &Object,
    bytes: &[u8],
    stopped_early: bool,
) -> Result<(), String> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        schema_version: String,
    }
    // The version often comes after the results, where parsing a newer layout has already failed.
    let further_on = || {
        let versioned = stopped_early.then(|| serde_json::from_slice::<Versioned>(bytes))?;
        Some(versioned.ok()?.schema_version)
    };
    let version = first_name(header.get("schema_version")).or_else(further_on).unwrap_or_default();
    let major = version.split('.').next().and_then(|major| major.trim().parse::<u32>().ok());
    if major.is_none_or(|major| major <= 1) {
        return Ok(());
    }
    let name = if format == Format::T4 { "T4" } else { "Kernel Tuner's cache format" };
    Err(format!(
        "this is version {version} of {name}, which is newer than the version 1 that this \
         ktune-slurm reads"
    ))
}

/// Whether the error is typical of an interrupted write, such as half a word or zeros at the end.
fn is_at_open_end(error: &serde_json::Error, bytes: &[u8]) -> bool {
    let text = bytes.trim_ascii_end();
    let last_line = 1 + text.iter().filter(|&&byte| byte == b'\n').count();
    error.is_eof() || (error.is_syntax() && error.line() >= last_line && !text.ends_with(b"}"))
}

fn other_format(header: &Object) -> &'static str {
    let has = |key| header.contains_key(key);
    if has("ConfigurationSpace") || has("KernelSpecification") {
        "a T1 spec, which holds no results"
    } else if has("Results") && has("Metadata") {
        "KTT's own JSON; have KTT write T4 instead"
    } else if has("version_number") && has("data") {
        "a Kernel Tuner results file for headers, which holds only the best few; give the cache"
    } else if has("traceEvents") {
        "a trace"
    } else {
        "JSON with neither `cache` nor `results`"
    }
}

impl<'de> Visitor<'de> for &mut Document {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let format = match key.as_str() {
                "cache" if self.format.is_none() => Format::KernelTuner,
                "results" if self.format.is_none() => Format::T4,
                _ => {
                    self.header.insert(key, map.next_value()?);
                    continue;
                }
            };
            self.format = Some(format);
            if format == Format::KernelTuner {
                kernel_tuner::declare_parameters(&self.header, &mut self.table);
            }
            map.next_value_seed(Results { table: &mut self.table, format })?;
        }
        Ok(())
    }
}

struct Results<'a> {
    table: &'a mut Table,
    format: Format,
}

impl<'de> DeserializeSeed<'de> for Results<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        match self.format {
            Format::KernelTuner => json.deserialize_map(self),
            Format::T4 => json.deserialize_seq(self),
        }
    }
}

impl<'de> Visitor<'de> for Results<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.format {
            Format::KernelTuner => "`cache` to be an object of results",
            Format::T4 => "`results` to be a list of results",
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, entry)) = map.next_entry::<String, Object>()? {
            if !self.table.names().is_empty() {
                kernel_tuner::add(&key, &entry, self.table).map_err(A::Error::custom)?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(result) = list.next_element::<Object>()? {
            t4::add(&result, self.table).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}

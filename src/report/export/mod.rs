//! A run's results in other programs' formats. Each is streamed from the journal.

mod build;
mod header;
mod kernel_tuner;
mod searches;
mod t4;
mod table;
mod trace;

use std::io::{self, Write};

use serde::Serialize;

use crate::journal::{JournalError, Reader};
pub(super) use build::Build;
pub use searches::Selection;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// An array with one object per task
    Json,
    /// One row per task, for spreadsheets
    Csv,
    /// The auto-tuning community's results format, for one device and size
    T4,
    /// A Kernel Tuner cache, for one device and size
    KernelTuner,
    /// A C header with the winner for each device and size
    Header,
    /// A timeline for ui.perfetto.dev
    Trace,
}

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("cannot write the export: {0}")]
    Write(io::Error),
    /// The format or the selection does not suit the run.
    #[error("{0}")]
    Unsuitable(String),
    #[error("{0}")]
    NothingToExport(&'static str),
}

impl From<io::Error> for ExportError {
    fn from(error: io::Error) -> Self {
        Self::Write(error)
    }
}

impl From<serde_json::Error> for ExportError {
    fn from(error: serde_json::Error) -> Self {
        Self::Write(error.into())
    }
}

/// Writes the export, and returns warnings for the user.
pub fn write(
    reader: &mut Reader,
    format: Format,
    selection: &Selection,
    out: &mut dyn Write,
) -> Result<Vec<String>, ExportError> {
    match format {
        Format::Json => table::write_json(reader, selection, out).map(|()| vec![]),
        Format::Csv => table::write_csv(reader, selection, out).map(|()| vec![]),
        Format::T4 => t4::write(reader, selection, out),
        Format::KernelTuner => kernel_tuner::write(reader, selection, out),
        Format::Header => header::write(reader, selection, out),
        Format::Trace => trace::write(reader, selection, out).map(|()| vec![]),
    }
}

/// Writes the members of a JSON array or object, one per line.
struct Members<'a> {
    out: &'a mut dyn Write,
    any: bool,
}

impl<'a> Members<'a> {
    fn new(out: &'a mut dyn Write) -> Self {
        Self { out, any: false }
    }

    fn separate(&mut self) -> io::Result<()> {
        self.out.write_all(if std::mem::replace(&mut self.any, true) { b",\n" } else { b"\n" })
    }

    fn add(&mut self, value: &impl Serialize) -> Result<(), ExportError> {
        self.separate()?;
        Ok(self.out.write_all(&serde_json::to_vec(value)?)?)
    }

    fn add_named(&mut self, name: &str, value: &impl Serialize) -> Result<(), ExportError> {
        self.add(&name)?;
        self.out.write_all(b": ")?;
        Ok(self.out.write_all(&serde_json::to_vec(value)?)?)
    }
}

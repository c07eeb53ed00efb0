//! The logs of sub-jobs. No log is ever overwritten.
//!
//! `N.out` and `N.err` are from the latest attempt of job N. Earlier attempts are `N.out.1`,
//! `N.out.2` and so on, oldest first. When a journal is renamed to `journal.K.jsonl`, its logs move
//! to `logs.K`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::protocol::LogStream;

/// The directory of the logs that belong to this journal.
pub fn directory_of(journal: &Path) -> PathBuf {
    let name = journal.file_name().and_then(|name| name.to_str());
    let number = name.and_then(|name| name.strip_prefix("journal.")?.strip_suffix(".jsonl"));
    journal.with_file_name(match number.and_then(|number| number.parse::<u64>().ok()) {
        Some(number) => format!("{}.{number}", LogStream::DIRECTORY),
        None => LogStream::DIRECTORY.into(),
    })
}

/// Renames the logs directory of `journal` to match its new name, `spare`. A directory without any
/// job's log belongs to the user, and is not renamed.
pub(super) fn set_aside(journal: &Path, spare: &Path) -> io::Result<()> {
    let logs = directory_of(journal);
    let is_log = |name: &str| name.strip_suffix(".out").is_some_and(|it| it.parse::<u64>().is_ok());
    let mut files = fs::read_dir(&logs).into_iter().flatten().flatten();
    if files.any(|file| file.file_name().to_str().is_some_and(is_log)) {
        fs::rename(logs, directory_of(spare))?;
    }
    Ok(())
}

/// Creates the logs of a new attempt: standard output, then standard error.
pub fn begin(directory: &Path, job: u64) -> io::Result<[File; 2]> {
    let paths = LogStream::BOTH.map(|stream| directory.join(stream.file_name(job)));
    let create = || Ok([File::create_new(&paths[0])?, File::create_new(&paths[1])?]);
    create().or_else(|error: io::Error| {
        if error.kind() != io::ErrorKind::AlreadyExists {
            return Err(error);
        }
        number(&paths)?;
        create()
    })
}

/// Renames the files to end in the first number that is free for both.
fn number(paths: &[PathBuf; 2]) -> io::Result<()> {
    let numbered = |number: u64| {
        paths.clone().map(|mut path| {
            path.as_mut_os_string().push(format!(".{number}"));
            path
        })
    };
    let is_free = |spares: &[PathBuf; 2]| spares.iter().all(|it| it.symlink_metadata().is_err());
    let spares = (1..).map(numbered).find(is_free).unwrap_or_default();
    for (path, spare) in paths.iter().zip(spares) {
        match fs::rename(path, spare) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

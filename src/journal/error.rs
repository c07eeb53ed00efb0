//! Why a journal cannot be used.

use std::io;
use std::path::{Path, PathBuf};

use super::FILE_NAME;
use super::line::VERSION;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error(
        "{} holds no run: there is no {FILE_NAME}. Give the directory that the run named, which \
         is its --output or else lies under ktune-runs/",
        .0.display()
    )]
    Missing(PathBuf),
    #[error(
        "{} is in use by another run{}. Wait for it to end, or give this one its own --output",
        .directory.display(),
        .owner.as_ref().map_or(String::new(), |owner| format!(" ({owner})"))
    )]
    InUse { directory: PathBuf, owner: Option<String> },
    #[error(
        "{} is a journal of version {version}, from a newer ktune-slurm; this one reads version \
         {VERSION}. Upgrade, or start over with --fresh or another --output",
        .path.display()
    )]
    Newer { path: PathBuf, version: u64 },
    #[error(
        "{} is not a ktune-slurm journal: it looks like {looks_like}. {}",
        .path.display(),
        if .path.ends_with(FILE_NAME) {
            "A new run may take its directory with --fresh, which sets the file aside"
        } else {
            "Name a run's directory"
        }
    )]
    Foreign { path: PathBuf, looks_like: &'static str },
    #[error("cannot {action} {}: {cause}", .path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

impl JournalError {
    /// Whether the cause is a wrong path from the user, and not a failure of the machine.
    pub fn is_bad_input(&self) -> bool {
        use io::ErrorKind::*;
        match self {
            Self::InUse { .. } => false,
            Self::Io { cause, .. } => matches!(
                cause.kind(),
                NotFound
                    | PermissionDenied
                    | AlreadyExists
                    | NotADirectory
                    | IsADirectory
                    | ReadOnlyFilesystem
                    | InvalidFilename
            ),
            Self::Missing(_) | Self::Newer { .. } | Self::Foreign { .. } => true,
        }
    }

    pub(super) fn io(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }
}

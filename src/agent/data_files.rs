//! Copies a run's data files to the node, once.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::protocol::ToDriver;
use crate::task::{DataFile, Digest};

/// A `ToAgent::FilePart`.
pub struct Part {
    pub file: usize,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

/// The connection to the driver while the node is being set up.
pub struct FileFetcher {
    pub requests: mpsc::UnboundedSender<ToDriver>,
    pub parts: mpsc::UnboundedReceiver<Part>,
}

/// Where each file is: at its origin if the same bytes are there, and otherwise in `directory`.
pub async fn gather(
    files: &[DataFile],
    directory: &Path,
    mut fetcher: FileFetcher,
) -> Result<Vec<PathBuf>, String> {
    let check = |file: &DataFile| {
        let file = file.clone();
        spawn_blocking(move || is_in_place(&file).unwrap_or(false))
    };
    let checks: Vec<_> = files.iter().map(check).collect();
    let mut paths = Vec::new();
    for (number, (file, check)) in files.iter().zip(checks).enumerate() {
        if check.await.unwrap_or(false) {
            paths.push(file.origin.clone());
            continue;
        }
        let path = directory.join(number.to_string());
        fetch(number, file, &path, &mut fetcher).await.map_err(|error| {
            format!("cannot copy {} to {}: {error}", file.origin.display(), path.display())
        })?;
        paths.push(path);
    }
    Ok(paths)
}

fn is_in_place(file: &DataFile) -> io::Result<bool> {
    let found = file.origin.metadata()?;
    let has_same_size = found.is_file() && found.len() == file.bytes;
    Ok(has_same_size && Digest::of_file(&file.origin)? == file.digest)
}

async fn fetch(
    number: usize,
    file: &DataFile,
    to: &Path,
    fetcher: &mut FileFetcher,
) -> io::Result<()> {
    let changed = || io::Error::other("it has changed since the run began");
    let (mut copy, mut hasher) = (File::create(to)?, blake3::Hasher::new());
    while hasher.count() < file.bytes {
        let offset = hasher.count();
        let _ = fetcher.requests.send(ToDriver::Fetch { file: number, offset });
        let part = fetcher.parts.recv().await.ok_or(io::ErrorKind::BrokenPipe)?;
        if (part.file, part.offset) != (number, offset) || part.bytes.is_empty() {
            return Err(changed());
        }
        copy.write_all(&part.bytes)?;
        hasher.update(&part.bytes);
    }
    if Digest::from(hasher.finalize()) == file.digest { Ok(()) } else { Err(changed()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gathers one file, from a driver that holds `served` and sends three bytes at a time.
    async fn gather_one(origin: &Path, served: &'static [u8]) -> Result<Vec<u8>, String> {
        let (requests, mut asked) = mpsc::unbounded_channel();
        let (answers, parts) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(ToDriver::Fetch { file, offset }) = asked.recv().await {
                let bytes = served.iter().skip(offset as usize).take(3).copied().collect();
                let _ = answers.send(Part { file, offset, bytes });
            }
        });
        let file =
            DataFile { origin: origin.into(), bytes: 8, digest: Digest::of_bytes(b"expected") };
        let scratch = tempfile::tempdir().unwrap();
        let paths = gather(&[file], scratch.path(), FileFetcher { requests, parts }).await?;
        Ok(std::fs::read(&paths[0]).unwrap())
    }

    #[tokio::test]
    async fn a_file_is_fetched_unless_the_same_bytes_are_in_place() {
        let directory = tempfile::tempdir().unwrap();
        let origin = directory.path().join("input");
        assert_eq!(gather_one(&origin, b"expected").await.unwrap(), b"expected");
        std::fs::write(&origin, "impostor").unwrap();
        assert_eq!(gather_one(&origin, b"expected").await.unwrap(), b"expected");
        std::fs::write(&origin, "expected").unwrap();
        assert_eq!(gather_one(&origin, b"").await.unwrap(), b"expected");
    }

    #[tokio::test]
    async fn a_file_that_changed_at_the_driver_is_refused() {
        for served in [&b"short"[..], b"impostor", b"expected, and more"] {
            let error = gather_one(Path::new("/nonexistent"), served).await.unwrap_err();
            assert!(error.contains("has changed"), "{error}");
        }
    }
}

//! Detects that a run's directory was deleted or moved. Writes to a deleted file still succeed.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Presence {
    checked: Option<Instant>,
}

impl Presence {
    /// Fails if `path` no longer names `file`. It looks at most once a second.
    pub fn check(&mut self, path: &Path, file: &File) -> io::Result<()> {
        if self.checked.is_some_and(|time| time.elapsed() < PERIOD) {
            return Ok(());
        }
        let is_gone = match (path.metadata(), file.metadata()) {
            (Ok(named), Ok(open)) => (named.dev(), named.ino()) != (open.dev(), open.ino()),
            (Err(error), _) | (_, Err(error)) => {
                matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ESTALE))
            }
        };
        if is_gone {
            return Err(io::Error::other(format!(
                "{} has gone: the run's directory was deleted, moved or replaced",
                path.display()
            )));
        }
        self.checked = Some(Instant::now());
        Ok(())
    }
}

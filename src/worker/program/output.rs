//! What is kept of a program's output.
//!
//! A sub-job writes to pipes, and not to its logs, so that a failed write is noticed here and
//! `>/dev/stderr` cannot empty a log.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;

use super::spool::{Printed, Spool};
use crate::process::Tail;

pub const STDOUT: usize = 0;
pub const STDERR: usize = 1;

#[derive(Default)]
pub struct Output {
    /// A sub-job's, by stream.
    logs: Vec<Log>,
    spool: Option<Spool>,
    /// Of standard error.
    tail: Tail,
}

pub struct Kept {
    pub printed: Printed,
    pub tail: Tail,
    /// Why a log is incomplete.
    pub loss: Option<io::Error>,
}

impl Output {
    pub fn logged(files: [File; 2]) -> Self {
        let logs = files.map(|file| Log { file, is_empty: true, error: None });
        Self { logs: logs.into(), ..Self::default() }
    }

    pub fn searched(spool: Option<Spool>) -> Self {
        Self { spool, ..Self::default() }
    }

    pub fn finish(self) -> Kept {
        Kept {
            loss: self.logs.into_iter().find_map(|log| log.close().err()),
            printed: self.spool.map(Spool::finish).unwrap_or_default(),
            tail: self.tail,
        }
    }

    pub fn take(&mut self, stream: usize, bytes: &[u8]) {
        // After an error the program goes on, since its other work may still be of use.
        if let Some(log) = self.logs.get_mut(stream).filter(|log| log.error.is_none()) {
            log.is_empty = false;
            log.error = log.file.write_all(bytes).err();
        }
        match (stream, &mut self.spool) {
            (STDERR, _) => self.tail.push(bytes),
            (STDOUT, Some(spool)) => spool.push(bytes),
            _ => {}
        }
    }
}

struct Log {
    file: File,
    is_empty: bool,
    error: Option<io::Error>,
}

impl Log {
    fn close(self) -> io::Result<()> {
        if let Some(error) = self.error {
            return Err(error);
        }
        if !self.is_empty && self.file.metadata()?.nlink() == 0 {
            return Err(io::Error::other("the log was deleted"));
        }
        // NFS reports a full disk or quota only when the file is closed.
        Ok(nix::unistd::close(self.file)?)
    }
}

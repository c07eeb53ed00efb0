//! Stores the logs that come from nodes which cannot see the run's directory.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::journal::logs;
use crate::protocol::{LinkEvent, LinkId, LogMessage, LogStream, ToDriver};

pub struct SentLogs {
    directory: Option<PathBuf>,
    /// The open links that have sent logs, and so may send more after the run's end.
    senders: HashSet<LinkId>,
}

impl SentLogs {
    pub fn new(run: Option<&Path>) -> Self {
        Self { directory: run.map(|run| run.join(LogStream::DIRECTORY)), senders: HashSet::new() }
    }

    /// Stores the log in this event, if it has one. The error is for the user.
    pub fn see(&mut self, event: &LinkEvent) -> Result<(), String> {
        match (event, &self.directory) {
            (LinkEvent::Message(link, ToDriver::Log { job, message }), Some(directory)) => {
                self.senders.insert(*link);
                write(directory, *job, message).map_err(|error| {
                    let directory = directory.display();
                    format!("cannot store the log of job {job} in {directory}: {error}")
                })?;
            }
            (LinkEvent::Closed(link, _), _) => drop(self.senders.remove(link)),
            _ => {}
        }
        Ok(())
    }

    pub fn may_get_more(&self) -> bool {
        !self.senders.is_empty()
    }
}

fn write(directory: &Path, job: u64, message: &LogMessage) -> io::Result<()> {
    let LogMessage::Part { stream, offset, bytes, recovered } = message else {
        return logs::begin(directory, job).map(drop);
    };
    let suffix = recovered.map(|id| format!(".recovered-{id:08x}")).unwrap_or_default();
    let path = directory.join(stream.file_name(job) + &suffix);
    let log = File::options().write(true).create(recovered.is_some()).open(path)?;
    log.write_all_at(bytes, *offset)?;
    // NFS reports a full disk or quota only on close.
    Ok(nix::unistd::close(log)?)
}

//! What waits to go to the driver, so that a job's logs get there before its report does.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::future::pending;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::pin::Pin;

use super::errand::log_names;
use crate::protocol::{LogStream, ToDriver, Uplink};

const PART_BYTES: u64 = 256 << 10;
/// No more of the logs than this is held in memory for the link.
const WINDOW_BYTES: u64 = 4 * PART_BYTES;

enum Item {
    Message(ToDriver),
    /// The file is removed once it has been sent.
    Log {
        job: u64,
        stream: LogStream,
        path: PathBuf,
        offset: u64,
    },
}

#[derive(Default)]
pub struct Mail {
    items: VecDeque<Item>,
    /// Bytes of logs given to the link since it was last known to be clear.
    in_flight: u64,
    cleared: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

impl Mail {
    pub fn post(&mut self, message: ToDriver) {
        match message {
            // The driver should stop sending work at once.
            ToDriver::Leaving => self.items.push_front(Item::Message(message)),
            _ => self.items.push_back(Item::Message(message)),
        }
    }

    pub fn post_logs(&mut self, job: u64, directory: &Path) {
        for (stream, name) in [LogStream::Stdout, LogStream::Stderr].into_iter().zip(log_names(job))
        {
            self.items.push_back(Item::Log { job, stream, path: directory.join(name), offset: 0 });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Sends as much as the link has room for.
    pub fn send(&mut self, uplink: &Uplink) {
        while let Some(item) = self.items.pop_front() {
            match item {
                Item::Message(message) => uplink.send(message),
                Item::Log { .. } if self.in_flight >= WINDOW_BYTES => {
                    self.cleared.get_or_insert_with(|| Box::pin(uplink.drained()));
                    return self.items.push_front(item);
                }
                Item::Log { job, stream, path, offset } => {
                    let bytes = read_part(&path, offset);
                    let length = bytes.len() as u64;
                    self.in_flight += length;
                    uplink.send(ToDriver::Log { job, stream, offset, bytes });
                    if length == PART_BYTES {
                        let offset = offset + length;
                        self.items.push_front(Item::Log { job, stream, path, offset });
                    } else {
                        let _ = fs::remove_file(path);
                    }
                }
            }
        }
    }

    /// Cancel-safe. Ends when `send` can do more than it did.
    pub async fn room(&mut self) {
        let Some(cleared) = &mut self.cleared else { return pending().await };
        cleared.await;
        (self.cleared, self.in_flight) = (None, 0);
    }
}

/// A job that never started has no logs, which is the same as empty ones.
fn read_part(path: &Path, offset: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(offset))?;
        file.take(PART_BYTES).read_to_end(&mut bytes)
    });
    bytes
}

//! Queues the messages for the driver. Also sends the logs of jobs, if the driver cannot see them.
//!
//! A running job's logs are sent as they grow, so that little is lost with a node or a link. The
//! rest is sent when the job ends, before its report. Logs that a broken link leaves on the node
//! are sent over the next link.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::future::pending;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::time::{Instant, sleep_until, timeout};

use super::supervisor::ChildId;
use crate::protocol::{LogMessage, LogStream, ToDriver, Uplink};

const PART_BYTES: u64 = 256 << 10;
/// Once the link holds this much of the logs, no more is read until it is clear.
const WINDOW_BYTES: u64 = 4 * PART_BYTES;
/// The time between two reads of the logs of running jobs.
const PERIOD: Duration = Duration::from_secs(1);
/// When the work is over, how long the link may take for one window.
const STALLED: Duration = Duration::from_secs(10);

enum Item {
    Message(ToDriver),
    /// Of a job that has ended. The file is removed once it has been sent.
    Log(Log),
}

pub struct Outgoing {
    items: VecDeque<Item>,
    /// The logs of the job that each runner is running.
    growing: FxHashMap<ChildId, [Log; 2]>,
    next_read: Instant,
    /// Names the next log to be set aside. It starts at random, to differ between links.
    serial: u32,
    /// Bytes of logs given to the link since it was last known to be clear.
    in_flight: u64,
    cleared: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

impl Outgoing {
    pub fn new() -> Self {
        Self {
            items: VecDeque::new(),
            growing: FxHashMap::default(),
            next_read: Instant::now(),
            serial: getrandom::u32().unwrap_or_default(),
            in_flight: 0,
            cleared: None,
        }
    }

    pub fn push(&mut self, message: ToDriver) {
        match message {
            // The driver should stop sending work at once.
            ToDriver::Leaving => self.items.push_front(Item::Message(message)),
            _ => self.items.push_back(Item::Message(message)),
        }
    }

    /// Queues the logs that an earlier link left in this directory.
    pub fn recover_logs(&mut self, directory: &Path) {
        let files: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().collect();
        for file in files {
            let name = file.file_name().to_string_lossy().into_owned();
            let Some(job) = name.split('.').next().and_then(|it| it.parse().ok()) else { continue };
            let is_named = |stream: &LogStream| name.starts_with(&stream.file_name(job));
            if let Some(stream) = LogStream::BOTH.into_iter().find(is_named) {
                let recovered = Some(self.serial);
                self.queue(Log { job, stream, path: file.path(), offset: 0, recovered });
            }
        }
    }

    pub fn follow_logs(&mut self, runner: ChildId, job: u64, directory: &Path) {
        let logs = LogStream::BOTH.map(|stream| {
            let path = directory.join(stream.file_name(job));
            Log { job, stream, path, offset: 0, recovered: None }
        });
        self.push(ToDriver::Log { job, message: LogMessage::Begin });
        self.growing.insert(runner, logs);
    }

    /// The runner's job, if it had one, has ended.
    pub fn finish_logs(&mut self, runner: ChildId) {
        self.growing.remove(&runner).into_iter().flatten().for_each(|log| self.queue(log));
    }

    /// Renames the log, because the job may run here again before the log has been sent.
    fn queue(&mut self, mut log: Log) {
        let name = format!("{}.ended-{}", log.stream.file_name(log.job), self.serial);
        let aside = log.path.with_file_name(name);
        let _ = fs::rename(&log.path, &aside);
        log.path = aside;
        self.serial = self.serial.wrapping_add(1);
        self.items.push_back(Item::Log(log));
    }

    /// Sends all that waits, unless the link stalls.
    pub async fn flush(&mut self, uplink: &Uplink) {
        self.send(uplink);
        while !self.is_empty() && timeout(STALLED, self.due()).await.is_ok() {
            self.send(uplink);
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
                Item::Log(_) if !self.has_room(uplink) => return self.items.push_front(item),
                Item::Log(mut log) => {
                    let bytes = log.read_part();
                    let is_last = (bytes.len() as u64) < PART_BYTES;
                    self.in_flight += log.send(bytes, uplink);
                    if is_last {
                        let _ = fs::remove_file(log.path);
                    } else {
                        self.items.push_front(Item::Log(log));
                    }
                }
            }
        }
        if !self.growing.is_empty() && Instant::now() >= self.next_read && self.has_room(uplink) {
            self.next_read = Instant::now() + PERIOD;
            for log in self.growing.values_mut().flatten() {
                let bytes = log.read_part();
                if bytes.len() as u64 == PART_BYTES {
                    self.next_read = Instant::now();
                }
                self.in_flight += log.send(bytes, uplink);
            }
        }
    }

    /// Cancel-safe. Ends when `send` can do more than it did.
    pub async fn due(&mut self) {
        match &mut self.cleared {
            Some(cleared) => {
                cleared.await;
                (self.cleared, self.in_flight) = (None, 0);
            }
            None if self.growing.is_empty() => pending().await,
            None => sleep_until(self.next_read).await,
        }
    }

    /// If the link has no room, `due` waits until it has.
    fn has_room(&mut self, uplink: &Uplink) -> bool {
        if self.in_flight >= WINDOW_BYTES {
            self.cleared.get_or_insert_with(|| Box::pin(uplink.drained()));
        }
        self.cleared.is_none()
    }
}

struct Log {
    job: u64,
    stream: LogStream,
    path: PathBuf,
    /// How much has been sent.
    offset: u64,
    recovered: Option<u32>,
}

impl Log {
    /// A job that has not started has no logs, which is the same as empty ones.
    fn read_part(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(self.offset))?;
            file.take(PART_BYTES).read_to_end(&mut bytes)
        });
        bytes
    }

    /// Returns the part's length.
    fn send(&mut self, bytes: Vec<u8>, uplink: &Uplink) -> u64 {
        let length = bytes.len() as u64;
        if length > 0 {
            let Self { job, stream, offset, recovered, .. } = *self;
            let message = LogMessage::Part { stream, offset, bytes, recovered };
            uplink.send(ToDriver::Log { job, message });
        }
        self.offset += length;
        length
    }
}

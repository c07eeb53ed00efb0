//! Reads what a command or a build step prints, in bounded memory.

use std::collections::BTreeMap;
use std::future::pending;
use std::io;
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::Arc;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use crate::agent::tail::Tail;
use crate::process::printed::Misread;
use crate::spec::Spec;

/// The last match of each metric.
pub type Printed = BTreeMap<String, Result<f64, Misread>>;

const CHUNK: usize = 64 << 10;
/// Output is searched for metrics whenever this much has gathered.
const WINDOW: usize = 1 << 20;
/// The part of one window that begins the next, for matches that span lines.
const OVERLAP: usize = 16 << 10;

#[derive(Default)]
pub struct Output {
    stdout: Option<Receiver>,
    stderr: Option<Receiver>,
    scraper: Scraper,
    tail: Tail,
}

impl Output {
    /// Searches standard output for the spec's metrics, and keeps the end of standard error.
    pub fn scraped(command: &mut Command, spec: Option<Arc<Spec>>) -> io::Result<Self> {
        let ((stdout, out), (stderr, err)) = (io::pipe()?, io::pipe()?);
        command.stdout(out).stderr(err);
        Ok(Self {
            stdout: Some(Receiver::from_owned_fd(stdout.into())?),
            stderr: Some(Receiver::from_owned_fd(stderr.into())?),
            scraper: Scraper { spec, ..Scraper::default() },
            tail: Tail::default(),
        })
    }

    /// Keeps the end of both streams together.
    pub fn merged(command: &mut Command) -> io::Result<Self> {
        let (both, writer) = io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        Ok(Self { stderr: Some(Receiver::from_owned_fd(both.into())?), ..Self::default() })
    }

    /// Cancel-safe. It never ends once both streams have.
    pub async fn read_some(&mut self) {
        tokio::select! {
            bytes = read(&mut self.stdout) => self.scraper.push(&bytes),
            bytes = read(&mut self.stderr) => self.tail.push(&bytes),
        }
    }

    /// Takes what is still in the pipes, once nothing writes to them.
    pub fn finish(mut self) -> (Printed, Tail) {
        drain(self.stdout, |bytes| self.scraper.push(bytes));
        drain(self.stderr, |bytes| self.tail.push(bytes));
        self.scraper.search(self.scraper.text.len());
        (self.scraper.readings, self.tail)
    }
}

async fn read(pipe: &mut Option<Receiver>) -> Vec<u8> {
    let Some(receiver) = pipe else { return pending().await };
    let mut bytes = Vec::with_capacity(CHUNK);
    if !receiver.read_buf(&mut bytes).await.is_ok_and(|count| count > 0) {
        *pipe = None;
    }
    bytes
}

fn drain(pipe: Option<Receiver>, mut take: impl FnMut(&[u8])) {
    let Some(pipe) = pipe else { return };
    let mut bytes = vec![0; CHUNK];
    while let Ok(count @ 1..) = nix::unistd::read(pipe.as_fd(), &mut bytes) {
        take(&bytes[..count]);
    }
}

#[derive(Default)]
struct Scraper {
    spec: Option<Arc<Spec>>,
    text: Vec<u8>,
    readings: Printed,
}

impl Scraper {
    fn push(&mut self, bytes: &[u8]) {
        self.text.extend_from_slice(bytes);
        if self.text.len() < WINDOW {
            return;
        }
        // Windows hold whole lines where they can, so that no number is cut in two.
        let line_start = |before: usize| {
            let from = before.saturating_sub(WINDOW / 4);
            let newline = self.text[from..before].iter().rposition(|&byte| byte == b'\n');
            newline.map_or(before, |at| from + at + 1)
        };
        let end = line_start(self.text.len());
        let kept_from = line_start(end - OVERLAP);
        self.search(end);
        self.text.drain(..kept_from);
    }

    fn search(&mut self, end: usize) {
        if let Some(spec) = &self.spec {
            self.readings.extend(spec.scrape(&String::from_utf8_lossy(&self.text[..end])));
        }
    }
}

//! Finds out which failures were the kernel killing a process for lack of memory.
//!
//! The kernel does not say which process it killed, but it counts them. A failure is matched with
//! a kill that was counted shortly before.

use std::time::{Duration, Instant};

use super::supervisor::{ChildId, Event};
use crate::gpu::KillCounter;
use crate::process::Exit;
use crate::protocol::child::FromChild;
use crate::task::Outcome;

/// If no failure follows a kill within this time, the job is assumed to have survived it.
const MATCH_WITHIN: Duration = Duration::from_secs(5);
/// While nothing fails, the counter is read at most this often.
const READ_EVERY: Duration = Duration::from_millis(500);
const KILLED_IN_SHELL: i32 = 128 + libc::SIGKILL;

pub struct MemoryWatch {
    counter: KillCounter,
    seen: u64,
    read_at: Instant,
    unmatched: u64,
    noticed_at: Instant,
    /// The second line of each message.
    advice: String,
}

impl MemoryWatch {
    /// `memory` is the bytes that the agent may use.
    pub fn new(memory: Option<u64>, under_slurm: bool) -> Self {
        let counter = KillCounter::find();
        let limit = memory.map_or(String::new(), |it| format!(" than the {} MiB here", it >> 20));
        let advice = match under_slurm {
            true => format!("ask Slurm for more{limit} with --mem, or run fewer at a time"),
            false => format!("it needs more{limit}, or fewer tasks at a time"),
        };
        let now = Instant::now();
        Self { seen: counter.read(), counter, read_at: now, unmatched: 0, noticed_at: now, advice }
    }

    /// If the event is a failure for lack of memory, adds that to its message and returns the child.
    pub fn explain(&mut self, event: &mut Event) -> Option<ChildId> {
        let (child, message, was_killed) = match event {
            Event::Exited(child, exit) if exit.exit == Ok(Exit::Signal(libc::SIGKILL)) => {
                self.read();
                self.unmatched = self.unmatched.checked_sub(1)?;
                exit.exit = Ok(Exit::OutOfMemory);
                exit.output = format!("{}\n{}", self.advice, exit.output);
                return Some(*child);
            }
            Event::Child(child, FromChild::Done(result))
                if result.measurement.outcome != Outcome::Ok && !result.measurement.is_lasting =>
            {
                let measurement = &mut result.measurement;
                let message = measurement.message.get_or_insert_default();
                let was_killed = measurement.exit_code == Some(KILLED_IN_SHELL)
                    || (measurement.outcome == Outcome::Crashed && message.contains("SIGKILL"));
                (*child, message, was_killed)
            }
            _ => {
                if self.read_at.elapsed() > READ_EVERY {
                    self.read();
                }
                return None;
            }
        };
        self.read();
        if self.unmatched == 0 {
            return None;
        }
        // Any other failure may or may not be caused by the loss of a helper process.
        let (first, rest) = message.split_once('\n').unwrap_or((message, ""));
        let first = match was_killed {
            true => Exit::OutOfMemory.describe("it", ""),
            false => format!("{first}; meanwhile, {}", Exit::OutOfMemory.describe("a process", "")),
        };
        self.unmatched -= u64::from(was_killed);
        *message = format!("{first}\n{}\n{rest}", self.advice).trim_end().into();
        Some(child)
    }

    fn read(&mut self) {
        let (count, now) = (self.counter.read(), Instant::now());
        if now - self.noticed_at > MATCH_WITHIN {
            self.unmatched = 0;
        }
        if count > self.seen {
            self.unmatched += count - self.seen;
            self.noticed_at = now;
        }
        (self.seen, self.read_at) = (count, now);
    }
}

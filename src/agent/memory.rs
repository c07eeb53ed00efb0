//! Finds out which failures were the kernel killing a process for lack of memory.
//!
//! The kernel does not say which process it killed, but it counts them. A failure is matched with
//! a kill that was counted shortly before.

use std::time::{Duration, Instant};

use super::exit::Exit;
use super::program_messages::FromProgramRunner;
use super::supervisor::{ChildId, Event};
use crate::gpu::KillCounter;
use crate::protocol::child::FromCompiler;
use crate::task::Outcome;

/// A kill that no failure has followed by then was one that its job survived.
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
    cure: String,
}

impl MemoryWatch {
    /// `memory` is the bytes that the agent may use.
    pub fn new(memory: Option<u64>, under_slurm: bool) -> Self {
        let counter = KillCounter::find();
        let limit = memory.map_or(String::new(), |it| format!(" than the {} MiB here", it >> 20));
        let cure = match under_slurm {
            true => format!("ask Slurm for more{limit} with --mem, or run fewer at a time"),
            false => format!("it needs more{limit}, or fewer neighbours"),
        };
        let now = Instant::now();
        Self { seen: counter.read(), counter, read_at: now, unmatched: 0, noticed_at: now, cure }
    }

    /// If the event is a failure for lack of memory, adds that to its message and gives the child.
    pub fn explain(&mut self, event: &mut Event) -> Option<ChildId> {
        let (child, message, was_killed) = match event {
            Event::Gone(child, child_exit)
                if child_exit.exit == Ok(Exit::Signal(libc::SIGKILL)) =>
            {
                self.read();
                self.unmatched = self.unmatched.checked_sub(1)?;
                child_exit.exit = Ok(Exit::OutOfMemory);
                child_exit.output = format!("{}\n{}", self.cure, child_exit.output);
                return Some(*child);
            }
            Event::Compiler(child, FromCompiler::Rejected { log, lasting: false }, _) => {
                (*child, log, false)
            }
            Event::ProgramRunner(child, FromProgramRunner::Done(done))
                if done.measurement.outcome != Outcome::Ok =>
            {
                let measurement = &mut done.measurement;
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
        // Another exit may be a program's answer to losing a helper, or have nothing to do with it.
        let (first, rest) = message.split_once('\n').unwrap_or((message, ""));
        let first = match was_killed {
            true => Exit::OutOfMemory.describe("it", ""),
            false => format!("{first}; meanwhile, {}", Exit::OutOfMemory.describe("a process", "")),
        };
        self.unmatched -= u64::from(was_killed);
        *message = format!("{first}\n{}\n{rest}", self.cure).trim_end().into();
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

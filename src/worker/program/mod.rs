//! A child process that runs users' programs, one at a time.
//!
//! It is a subreaper: orphaned descendants become its children. So every process that a program
//! starts stays below it, even after `setsid`, and one `waitpid` shows whether any is left. Closing
//! its socket ends the program that is running.
//!
//! `start` starts the program of a `request`. `watch` waits for the program's whole `process_tree`,
//! and times it with a `clock`. The `relay` copies what the program prints to its `output`.

mod attachment;
mod clock;
mod job_line;
mod output;
mod process_tree;
mod readings;
mod relay;
mod request;
mod spool;
mod start;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::path::Path;
use std::pin::Pin;
use std::time::Duration;
use std::{fs, io};

use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::signal::unix::{self as signals, SignalKind};
use tokio::time::{Sleep, sleep};

use self::attachment::Attachment;
use self::job_line::LineRunner;
use self::process_tree::ProcessTree;
use self::request::{ProgramKind, ProgramRequest, ProgramSetup};
use self::spool::Printed;
use self::start::Started;
use crate::process::tree::{confine, ignore_slurms_warning};
use crate::process::{Exit, suspension};
use crate::protocol::channel::{Reader, encode};
use crate::protocol::child::{FromChild, SignalChance, ToChild, WorkRequest, WorkResult};
use crate::task::{Measurement, Outcome};

/// A command that was suspended is run again, but only so many times in a row: under gang
/// scheduling, a long one is suspended every time.
const MOST_REPEATS: u32 = 2;
const SUSPENDED: &str = "suspended";

/// `ktune-slurm internal program-runner`.
pub fn serve() -> io::Result<()> {
    let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    socket.set_nonblocking(true)?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let (requests, answers) = UnixStream::from_std(socket)?.into_split();
        let mut requests = Reader::new(requests);
        let Some(ToChild::Setup(setup)) = requests.receive().await else { return Ok(()) };
        let setup = ProgramSetup::decode(*setup)?;
        if !setup.node.is_compiler {
            // With no terminal, a program that asks for a password fails rather than waits.
            let _ = nix::unistd::setsid();
        }
        if setup.node.ignores_warning {
            ignore_slurms_warning();
        } else {
            // A handler lasts for the process, and is not inherited.
            drop(signals::signal(SignalKind::user_defined1())?);
        }
        // With a handler, a write past `ulimit -f` fails, and does not kill this process.
        drop(signals::signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        suspension::watch_with_handler();
        let mut runner = ProgramRunner {
            setup,
            requests,
            answers,
            terminations: signals::signal(SignalKind::terminate())?,
            interruptions: signals::signal(SignalKind::interrupt())?,
            deaths: signals::signal(SignalKind::child())?,
            cores: Vec::new(),
            tick: Box::pin(sleep(Duration::ZERO)),
            lines: LineRunner::find(),
            prints_much: false,
            named: BTreeSet::new(),
        };
        while let Some(ToChild::Work(request)) = runner.requests.receive().await {
            let answer = runner.handle(*request).await;
            runner.answer(&answer).await;
        }
        // Build steps may have left daemons.
        ProcessTree::default().end_all(None);
        Ok(())
    })
}

struct ProgramRunner {
    setup: ProgramSetup,
    requests: Reader,
    answers: OwnedWriteHalf,
    terminations: signals::Signal,
    interruptions: signals::Signal,
    deaths: signals::Signal,
    /// The cores that this process and its programs are restricted to.
    cores: Vec<usize>,
    tick: Pin<Box<Sleep>>,
    lines: LineRunner,
    /// The last program filled a pipe, so the next should not have to wait for the first tick.
    prints_much: bool,
    /// The background programs that the user has already been warned about.
    named: BTreeSet<String>,
}

impl ProgramRunner {
    async fn answer(&mut self, message: &FromChild) {
        let mut frame = Vec::new();
        if encode(message, &mut frame).is_ok() {
            // If the agent has exited, the next read shows that.
            let _ = self.answers.write_all(&frame).await;
        }
    }

    async fn handle(&mut self, request: WorkRequest) -> FromChild {
        let outcome = match ProgramRequest::decode(request, &self.setup) {
            Ok(request) => self.run_iterations(&request).await,
            Err(message) => Ok(launch_failure(message)),
        };
        outcome.map_or_else(FromChild::BadSpec, FromChild::from)
    }

    /// An error means that the spec is wrong.
    async fn run_iterations(&mut self, request: &ProgramRequest) -> Result<WorkResult, String> {
        let cores = &request.placement.cores;
        if !cores.is_empty() && *cores != self.cores {
            confine(0, cores);
            self.cores.clone_from(cores);
        }
        let iterations = match (&request.kind, &self.setup.spec) {
            (ProgramKind::Trial { .. }, Some(spec)) => spec.measuring.iterations.unwrap_or(1),
            _ => 1,
        };
        let mut attachment = Attachment::new(request.placement.mps.as_deref());
        let (mut samples, mut readings) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let (mut repeats, mut doubts) = (0, BTreeSet::new());
        let mut result = loop {
            let run = self.run(request, &mut attachment).await;
            let (mut result, printed) =
                run.unwrap_or_else(|message| (launch_failure(message), Printed::new()));
            readings::take(printed, self.setup.spec.as_deref(), &mut result.measurement)?;
            result.poisoned |= attachment.has_faulted();
            if result.measurement.outcome != Outcome::Ok {
                break result;
            }
            // Its timers and its GPU work continued during the suspension, so its time is unknown.
            let was_suspended = !result.measurement.doubts.is_empty() && !result.poisoned;
            if was_suspended && repeats < MOST_REPEATS {
                repeats += 1;
                self.answer(&FromChild::Alive).await;
                continue;
            }
            repeats = 0;
            doubts.extend(std::mem::take(&mut result.measurement.doubts));
            samples.append(&mut result.measurement.samples);
            for (name, value) in std::mem::take(&mut result.measurement.readings) {
                readings.entry(name).or_default().push(value);
            }
            if result.poisoned || samples.len() >= iterations as usize {
                readings.retain(|_, all| all.iter().all(|value: &f64| value.is_finite()));
                let medians = readings.into_iter().map(|(name, all)| (name, median(all)));
                result.measurement.readings = medians.collect();
                result.measurement.time = Some(median(samples.clone()));
                result.measurement.samples = samples;
                result.measurement.doubts = doubts.into_iter().collect();
                result.never_attached = attachment.never_attached();
                break result;
            }
            self.answer(&FromChild::Alive).await;
        };
        if let ProgramKind::Build { directory } = &request.kind {
            result.built_bytes = bytes_in(directory);
        }
        result.measure = result.measurement.samples.iter().sum::<f64>() / 1e3;
        Ok(result)
    }

    /// Runs the program once, with its background work.
    async fn run(
        &mut self,
        request: &ProgramRequest,
        attachment: &mut Attachment,
    ) -> Result<(WorkResult, Printed), String> {
        let mut started = self.start(request)?;
        attachment.note_process(started.tree.leader);
        let watched = self.watch(request, &mut started, attachment).await;
        let Started { mut tree, mut relay, .. } = started;
        let had_exited = tree.exit.is_some();
        let (ended, server_needs_restart) = match tree.is_empty || watched.leaves_daemons {
            true => (Vec::new(), false),
            false => {
                relay.keep_moving();
                tree.end_all(attachment.server())
            }
        };
        let (output, prints_much) = relay.finish().ok_or("its output could not be read")?;
        self.prints_much = prints_much;
        let kept = output.finish();

        let subject = if self.setup.node.is_compiler { "the build step" } else { "it" };
        let own_exit = tree.exit.unwrap_or(Exit::Signal(libc::SIGKILL));
        let (subject, exit) = match (watched.stopped_by, watched.background_failure) {
            // A program that exits 0 when told to stop may only have saved its state.
            (Some(signal), _) => (subject, Exit::Signal(signal as i32)),
            (None, Some(exit)) if own_exit == Exit::Code(0) => ("its background work", exit),
            (None, _) => (subject, own_exit),
        };
        let mut notes = Vec::new();
        if let Some(error) = &kept.loss {
            let logs = self.setup.node.logs.display();
            notes.push(format!("its output could not be stored in {logs}: {error}"));
        }
        if had_exited && !ended.is_empty() {
            notes.push(format!(
                "it had exited, and what it left running was ended: {}",
                ended.join(", ")
            ));
        }

        let mut result = WorkResult::new(Measurement::new(Outcome::Ok));
        result.signal_chance = SignalChance::of_exit(exit.may_be_interruption());
        if exit != Exit::Code(0) {
            notes.push(kept.tail.text());
            result.last_output = notes.join("\n").trim_end().into();
            let outcome =
                if matches!(exit, Exit::Code(_)) { Outcome::Failed } else { Outcome::Crashed };
            result.measurement =
                Measurement::failure(outcome, exit.describe(subject, &result.last_output));
        } else if kept.loss.is_some() {
            result.measurement = Measurement::failure(Outcome::Failed, notes.join("\n"));
        } else {
            result.measurement.message = notes.pop();
        }
        if let Exit::Code(code) = exit {
            result.measurement.exit_code = Some(code);
        }
        if watched.was_suspended && matches!(request.kind, ProgramKind::Trial { .. }) {
            result.measurement.doubts.push(SUSPENDED.into());
        }
        let milliseconds = watched.time.as_secs_f64() * 1e3;
        result.measurement.samples = vec![milliseconds];
        result.measurement.time =
            matches!(request.kind, ProgramKind::Job { .. }).then_some(milliseconds);
        result.poisoned = server_needs_restart;
        Ok((result, kept.printed))
    }
}

fn launch_failure(message: String) -> WorkResult {
    let failure = Measurement::failure(Outcome::LaunchFailed, message);
    WorkResult { signal_chance: SignalChance::Slight, ..WorkResult::new(failure) }
}

/// There must be at least one value.
fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

fn bytes_in(directory: &Path) -> u64 {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let sizes = entries.map(|entry| match entry.metadata() {
        Ok(found) if found.is_dir() => bytes_in(&entry.path()),
        found => found.map_or(0, |file| file.len()),
    });
    sizes.sum()
}

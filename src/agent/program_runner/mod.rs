//! A child that runs users' programs, one at a time.
//!
//! It adopts its orphaned descendants, so all that a program starts stays below it, whatever that
//! does to its session or environment, and one `waitpid` tells whether anything is left. Closing
//! its socket ends the program that is running.
//!
//! `start` starts a program, and `watch` waits for its whole `process_tree` and keeps its `clock`. The
//! `relay` moves what it prints to its `output`.

mod attachment;
mod clock;
mod job_line;
mod output;
mod process_tree;
mod readings;
mod relay;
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
use self::start::Started;
use super::exit::Exit;
use super::framing::Reader;
use super::placing::confine;
use super::processes;
use super::program_messages::{Done, FromProgramRunner, ProgramKind, ProgramRequest, ProgramSetup};
use crate::process::suspension;
use crate::protocol::child::encode;
use crate::task::{Measurement, Outcome};

/// A command that was suspended is run again, but only so many times in a row: under gang
/// scheduling, a long one is suspended every time.
const MOST_REPEATS: u32 = 2;
const SUSPENDED: &str = "suspended";

/// `ktune-slurm internal program-runner`.
pub fn program_runner_main() -> io::Result<()> {
    let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    socket.set_nonblocking(true)?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let (orders, answers) = UnixStream::from_std(socket)?.into_split();
        let mut orders = Reader::new(orders);
        let Some(program_setup) = orders.receive::<ProgramSetup>().await else { return Ok(()) };
        if !program_setup.is_builder {
            // With no terminal, a program that asks for a password fails rather than waits.
            let _ = nix::unistd::setsid();
        }
        if program_setup.ignores_warning {
            processes::ignore_slurms_warning();
        } else {
            // A handler lasts for the process, and is not inherited.
            drop(signals::signal(SignalKind::user_defined1())?);
        }
        // With a handler, a write past `ulimit -f` fails, and does not kill this process.
        drop(signals::signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        suspension::watch_with_handler();
        let mut program_runner = ProgramRunner {
            program_setup,
            orders,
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
        while let Some(request) = program_runner.orders.receive().await {
            let done = program_runner.carry_out(&request).await;
            program_runner.answer(&FromProgramRunner::Done(done)).await;
        }
        // Build steps may have left daemons.
        ProcessTree::default().end_all(None);
        Ok(())
    })
}

struct ProgramRunner {
    program_setup: ProgramSetup,
    orders: Reader,
    answers: OwnedWriteHalf,
    terminations: signals::Signal,
    interruptions: signals::Signal,
    deaths: signals::Signal,
    /// Those that it is confined to, and its programs with it.
    cores: Vec<usize>,
    tick: Pin<Box<Sleep>>,
    lines: LineRunner,
    /// The last program filled a pipe, so the next should not have to wait for the first tick.
    prints_much: bool,
    /// The programs that the user has been told are waited for.
    named: BTreeSet<String>,
}

impl ProgramRunner {
    async fn answer(&mut self, message: &FromProgramRunner) {
        let mut frame = Vec::new();
        if encode(message, &mut frame).is_ok() {
            // If the agent is gone, the next read says so.
            let _ = self.answers.write_all(&frame).await;
        }
    }

    async fn carry_out(&mut self, request: &ProgramRequest) -> Done {
        if request.cores != self.cores {
            confine(0, &request.cores);
            self.cores.clone_from(&request.cores);
        }
        let iterations = match (&request.kind, &self.program_setup.spec) {
            (ProgramKind::Trial { .. }, Some(spec)) => spec.measuring.iterations.unwrap_or(1),
            _ => 1,
        };
        let mut attachment = Attachment::new(request.mps.as_deref());
        let (mut samples, mut readings) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let (mut repeats, mut doubts) = (0, BTreeSet::new());
        let mut done = loop {
            let mut done = self.run(request, &mut attachment).await.unwrap_or_else(|message| {
                Done::new(Measurement::failure(Outcome::LaunchFailed, message))
            });
            done.server_faulted |= attachment.has_faulted();
            if done.measurement.outcome != Outcome::Ok || done.bad_spec.is_some() {
                break done;
            }
            // Its timers and its GPU work ran on meanwhile, so no subtraction gives its time.
            let is_in_doubt = !done.measurement.doubts.is_empty() && !done.server_faulted;
            if is_in_doubt && repeats < MOST_REPEATS {
                repeats += 1;
                self.answer(&FromProgramRunner::Alive).await;
                continue;
            }
            repeats = 0;
            doubts.extend(std::mem::take(&mut done.measurement.doubts));
            samples.append(&mut done.measurement.samples);
            for (name, value) in std::mem::take(&mut done.measurement.readings) {
                readings.entry(name).or_default().push(value);
            }
            if done.server_faulted || samples.len() >= iterations as usize {
                readings.retain(|_, all| all.iter().all(|value: &f64| value.is_finite()));
                let medians = readings.into_iter().map(|(name, all)| (name, median(all)));
                done.measurement.readings = medians.collect();
                done.measurement.time = Some(median(samples.clone()));
                done.measurement.samples = samples;
                done.measurement.doubts = doubts.into_iter().collect();
                done.never_attached = attachment.never_attached();
                break done;
            }
            self.answer(&FromProgramRunner::Alive).await;
        };
        if let ProgramKind::Build { directory } = &request.kind {
            done.bytes_built = bytes_in(directory);
        }
        done
    }

    /// Runs the program once, with its background work.
    async fn run(
        &mut self,
        request: &ProgramRequest,
        attachment: &mut Attachment,
    ) -> Result<Done, String> {
        let mut started = self.start(request)?;
        attachment.note_process(started.tree.leader);
        let watched = self.watch(request, &mut started, attachment).await;
        let Started { mut tree, mut relay, .. } = started;
        let had_exited = tree.exit.is_some();
        let (ended, spoilt_server) = match tree.is_empty || watched.leaves_daemons {
            true => (Vec::new(), false),
            false => {
                relay.keep_moving();
                tree.end_all(attachment.server())
            }
        };
        let (output, prints_much) = relay.finish().ok_or("its output could not be read")?;
        self.prints_much = prints_much;
        let kept = output.finish();

        let subject = if self.program_setup.is_builder { "the build step" } else { "it" };
        let own_exit = tree.exit.unwrap_or(Exit::Signal(libc::SIGKILL));
        let (subject, exit) = match (watched.stopped_by, watched.background_failure) {
            // A program that exits 0 when told to stop may only have saved its state.
            (Some(signal), _) => (subject, Exit::Signal(signal as i32)),
            (None, Some(exit)) if own_exit == Exit::Code(0) => ("its background work", exit),
            (None, _) => (subject, own_exit),
        };
        let mut notes = Vec::new();
        if let Some(error) = &kept.loss {
            let logs = self.program_setup.logs.display();
            notes.push(format!("its output could not be stored in {logs}: {error}"));
        }
        if had_exited && !ended.is_empty() {
            notes.push(format!(
                "it had exited, and what it left running was ended: {}",
                ended.join(", ")
            ));
        }

        let mut done = Done::new(Measurement::new(Outcome::Ok));
        if exit != Exit::Code(0) {
            notes.push(kept.tail.text());
            done.last_output = notes.join("\n").trim_end().into();
            let outcome =
                if matches!(exit, Exit::Code(_)) { Outcome::Failed } else { Outcome::Crashed };
            done.measurement =
                Measurement::failure(outcome, exit.describe(subject, &done.last_output));
            done.may_be_interruption = exit.may_be_interruption();
        } else if kept.loss.is_some() {
            done.measurement = Measurement::failure(Outcome::Failed, notes.join("\n"));
        } else {
            done.measurement.message = notes.pop();
        }
        if let Exit::Code(code) = exit {
            done.measurement.exit_code = Some(code);
        }
        if watched.was_suspended && matches!(request.kind, ProgramKind::Trial { .. }) {
            done.measurement.doubts.push(SUSPENDED.into());
        }
        let milliseconds = watched.time.as_secs_f64() * 1e3;
        done.measurement.samples = vec![milliseconds];
        done.measurement.time =
            matches!(request.kind, ProgramKind::Job { .. }).then_some(milliseconds);
        readings::take(kept.printed, self.program_setup.spec.as_deref(), &mut done);
        done.server_faulted = spoilt_server;
        Ok(done)
    }
}

/// Of at least one value.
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

//! A child that runs users' programs, one at a time.
//!
//! It adopts its orphaned descendants, so all that a program starts stays below it, whatever that
//! does to its session or environment, and one `waitpid` tells whether anything is left. Closing
//! its socket ends the program that is running.
//!
//! `start` starts a program, and `watch` waits for its whole `flock` and keeps its `clock`. The
//! `relay` moves what it prints to its `output`.

mod attachment;
mod clock;
mod flock;
mod job_line;
mod output;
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
use self::flock::Flock;
use self::job_line::LineRunner;
use self::start::Started;
use super::errand::{Chore, Done, Errand, FromShepherd, Induction};
use super::exit::Exit;
use super::framing::Reader;
use super::placing::confine;
use super::processes;
use crate::process::suspension;
use crate::protocol::child::encode;
use crate::task::{Measurement, Outcome};

/// A command that was suspended is run again, but only so many times in a row: under gang
/// scheduling, a long one is suspended every time.
const MOST_REPEATS: u32 = 2;
const SUSPENDED: &str = "suspended";

/// `ktune-slurm internal shepherd`.
pub fn shepherd_main() -> io::Result<()> {
    let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    socket.set_nonblocking(true)?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let (orders, answers) = UnixStream::from_std(socket)?.into_split();
        let mut orders = Reader::new(orders);
        let Some(induction) = orders.receive::<Induction>().await else { return Ok(()) };
        if !induction.is_builder {
            // With no terminal, a program that asks for a password fails rather than waits.
            let _ = nix::unistd::setsid();
        }
        if induction.ignores_warning {
            processes::ignore_slurms_warning();
        } else {
            // A handler lasts for the process, and is not inherited.
            drop(signals::signal(SignalKind::user_defined1())?);
        }
        // With a handler, a write past `ulimit -f` fails, and does not kill this process.
        drop(signals::signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        suspension::watch_with_handler();
        let mut shepherd = Shepherd {
            induction,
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
        while let Some(errand) = shepherd.orders.receive().await {
            let done = shepherd.carry_out(&errand).await;
            shepherd.answer(&FromShepherd::Done(done)).await;
        }
        // Build steps may have left daemons.
        Flock::default().disperse(None);
        Ok(())
    })
}

struct Shepherd {
    induction: Induction,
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

impl Shepherd {
    async fn answer(&mut self, message: &FromShepherd) {
        let mut frame = Vec::new();
        if encode(message, &mut frame).is_ok() {
            // If the agent is gone, the next read says so.
            let _ = self.answers.write_all(&frame).await;
        }
    }

    async fn carry_out(&mut self, errand: &Errand) -> Done {
        if errand.cores != self.cores {
            confine(0, &errand.cores);
            self.cores.clone_from(&errand.cores);
        }
        let iterations = match (&errand.chore, &self.induction.spec) {
            (Chore::Trial { .. }, Some(spec)) => spec.measuring.iterations.unwrap_or(1),
            _ => 1,
        };
        let mut attachment = Attachment::new(errand.mps.as_deref());
        let (mut samples, mut readings) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let (mut repeats, mut doubts) = (0, BTreeSet::new());
        let mut done = loop {
            let mut done = self.run(errand, &mut attachment).await.unwrap_or_else(|message| {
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
                self.answer(&FromShepherd::Alive).await;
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
            self.answer(&FromShepherd::Alive).await;
        };
        if let Chore::Build { directory } = &errand.chore {
            done.bytes_built = bytes_in(directory);
        }
        done
    }

    /// Runs the program once, with its background work.
    async fn run(&mut self, errand: &Errand, attachment: &mut Attachment) -> Result<Done, String> {
        let mut started = self.start(errand)?;
        attachment.note_process(started.flock.leader);
        let watched = self.watch(&errand.chore, &mut started, attachment).await;
        let Started { mut flock, mut relay, .. } = started;
        let had_exited = flock.exit.is_some();
        let (ended, spoilt_server) = match flock.is_empty || watched.leaves_daemons {
            true => (Vec::new(), false),
            false => {
                relay.keep_moving();
                flock.disperse(attachment.server())
            }
        };
        let (output, prints_much) = relay.finish().ok_or("its output could not be read")?;
        self.prints_much = prints_much;
        let kept = output.finish();

        let subject = if self.induction.is_builder { "the build step" } else { "it" };
        let own_exit = flock.exit.unwrap_or(Exit::Signal(libc::SIGKILL));
        let (subject, exit) = match (watched.stopped_by, watched.background_failure) {
            // A program that exits 0 when told to stop may only have saved its state.
            (Some(signal), _) => (subject, Exit::Signal(signal as i32)),
            (None, Some(exit)) if own_exit == Exit::Code(0) => ("its background work", exit),
            (None, _) => (subject, own_exit),
        };
        let mut notes = Vec::new();
        if let Some(error) = &kept.loss {
            let logs = self.induction.logs.display();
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
        if watched.was_suspended && matches!(errand.chore, Chore::Trial { .. }) {
            done.measurement.doubts.push(SUSPENDED.into());
        }
        let milliseconds = watched.time.as_secs_f64() * 1e3;
        done.measurement.samples = vec![milliseconds];
        done.measurement.time = matches!(errand.chore, Chore::Job { .. }).then_some(milliseconds);
        readings::take(kept.printed, self.induction.spec.as_deref(), &mut done);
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

//! A child that runs users' programs, one at a time.
//!
//! It adopts its orphaned descendants, so all that a program starts stays below it, whatever that
//! does to its session or environment, and one `waitpid` tells whether anything is left. Closing
//! its socket ends the program that is running.

mod attachment;
mod flock;
mod output;
mod readings;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use nix::sys::signal::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::signal::unix::{self as signals, SignalKind};

use self::attachment::Attachment;
use self::flock::Flock;
use self::output::Output;
use super::errand::{Chore, Done, Errand, FromShepherd, Induction, log_names, missing_directory};
use super::exit::Exit;
use super::framing::Reader;
use super::placing::confine;
use super::processes;
use super::tail::Tail;
use crate::process;
use crate::protocol::child::encode;
use crate::task::{Measurement, Outcome};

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
        let mut shepherd = Shepherd {
            induction,
            orders,
            answers,
            terminations: signals::signal(SignalKind::terminate())?,
            interruptions: signals::signal(SignalKind::interrupt())?,
            deaths: signals::signal(SignalKind::child())?,
            cores: Vec::new(),
        };
        while let Some(errand) = shepherd.orders.receive().await {
            let done = shepherd.carry_out(&errand).await;
            shepherd.answer(&FromShepherd::Done(done)).await;
        }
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
        let mut done = loop {
            let mut done = self.run(errand, &mut attachment).await.unwrap_or_else(|message| {
                Done::new(Measurement::failure(Outcome::LaunchFailed, message))
            });
            done.server_faulted |= attachment.has_faulted();
            if done.measurement.outcome != Outcome::Ok || done.bad_spec.is_some() {
                break done;
            }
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

    /// Runs the program once, and ends whatever it leaves behind.
    async fn run(&mut self, errand: &Errand, attachment: &mut Attachment) -> Result<Done, String> {
        let (mut command, mut output) = self.prepare(errand)?;
        let start = Instant::now();
        let leader = command.spawn().map_err(|error| self.explain(&command, &error))?.id();
        drop(command);
        let mut flock = Flock::new(leader, attachment.server());
        attachment.note_process(leader);
        let stopped_by = loop {
            tokio::select! {
                biased;
                _ = self.terminations.recv() => break Some(Signal::SIGTERM),
                _ = self.interruptions.recv() => break Some(Signal::SIGINT),
                _ = self.deaths.recv() => {
                    if flock.leader_has_ended() {
                        break None;
                    }
                }
                _ = self.orders.receive::<Errand>() => break Some(Signal::SIGTERM),
                () = attachment.look_when_due() => {}
                () = output.read_some() => {}
            }
        };
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        let (exit, spoilt_server) = flock.disperse();
        // A program that exits 0 when told to stop may only have saved its state.
        let exit = stopped_by.map_or(exit, |signal| Exit::Signal(signal as i32));
        let (readings, tail) = output.finish();

        let mut done = Done::new(Measurement::new(Outcome::Ok));
        if exit != Exit::Code(0) {
            done.last_output = match errand.chore {
                Chore::Job { number, .. } => {
                    Tail::of_file(&self.induction.logs.join(&log_names(number)[1])).text()
                }
                _ => tail.text(),
            };
            let outcome =
                if matches!(exit, Exit::Code(_)) { Outcome::Failed } else { Outcome::Crashed };
            let subject = if self.induction.is_builder { "the build step" } else { "it" };
            done.measurement =
                Measurement::failure(outcome, exit.describe(subject, &done.last_output));
            done.may_be_interruption = exit.may_be_interruption();
        }
        if let Exit::Code(code) = exit {
            done.measurement.exit_code = Some(code);
        }
        done.measurement.samples = vec![milliseconds];
        done.measurement.time = matches!(errand.chore, Chore::Job { .. }).then_some(milliseconds);
        readings::take(readings, self.induction.spec.as_deref(), &mut done);
        done.server_faulted = spoilt_server;
        Ok(done)
    }

    fn prepare(&self, errand: &Errand) -> Result<(Command, Output), String> {
        let (program, arguments) =
            errand.command.words.split_first().ok_or("the command is empty")?;
        let mut command = Command::new(program);
        let directory = &self.induction.directory;
        command.args(arguments).current_dir(directory).env("PWD", directory).stdin(Stdio::null());
        command.envs(errand.command.environment.iter().map(|(name, value)| (name, value)));
        process::apply(&errand.environment, &mut command);
        if !self.induction.is_builder {
            command.process_group(0);
        }
        let output = match &errand.chore {
            Chore::Job { number, attempt } => {
                let [stdout, stderr] = log_names(*number).map(|name| {
                    let path = self.induction.logs.join(name);
                    File::create(&path)
                        .map_err(|error| format!("cannot write {}: {error}", path.display()))
                });
                command.stdout(stdout?).stderr(stderr?);
                command.env("KTUNE_TASK", number.to_string());
                command.env("KTUNE_ATTEMPT", attempt.to_string());
                Ok(Output::default())
            }
            Chore::Trial { number } => {
                command.env("KTUNE_TASK", number.to_string());
                Output::scraped(&mut command, self.induction.spec.clone())
            }
            Chore::Build { directory } => {
                // An earlier try may have left half a build.
                let _ = fs::remove_dir_all(directory);
                fs::create_dir_all(directory).and_then(|()| Output::merged(&mut command))
            }
        };
        let output = output.map_err(|error| format!("cannot prepare to run {program}: {error}"))?;
        Ok((command, output))
    }

    fn explain(&self, command: &Command, error: &io::Error) -> String {
        let directory = self.induction.directory.display();
        let program = command.get_program().to_string_lossy();
        if !self.induction.directory.is_dir() {
            return missing_directory(&self.induction.directory);
        }
        let cure = match error.raw_os_error() {
            Some(libc::ENOENT) if program.contains('/') => {
                format!("; is it, and any interpreter that it names, there from {directory}?")
            }
            Some(libc::ENOENT) => format!("; it is not on PATH (for a file here, ./{program})"),
            Some(libc::EACCES) => "; `chmod +x` makes a file executable".into(),
            Some(libc::ENOEXEC) => "; a script needs a first line such as #!/bin/sh".into(),
            _ => String::new(),
        };
        format!("cannot start {program}: {error}{cure}")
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

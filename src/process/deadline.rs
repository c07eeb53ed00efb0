//! Waits with a timeout. A faulty GPU or another user's MPS server can block any call for ever.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

const OUTPUT_LIMIT: u64 = 1 << 20;

pub struct Answer {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Answer {
    /// Its standard output and standard error, for a message.
    pub fn text(&self) -> String {
        format!("{}\n{}", self.stdout.trim(), self.stderr.trim()).trim().to_owned()
    }
}

/// Polls until the condition is true. Returns false at the limit.
pub fn wait(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() >= limit {
            return false;
        }
        let pause = start.elapsed() / 8;
        thread::sleep(pause.clamp(Duration::from_micros(500), Duration::from_millis(25)));
    }
    true
}

/// Runs a program to its end, or kills it at the limit and fails with `TimedOut`.
pub fn run(command: &mut Command, input: &str, limit: Duration) -> io::Result<Answer> {
    run_long(command, input, limit, OUTPUT_LIMIT)
}

/// The same, keeping this many bytes of its standard output.
pub fn run_long(
    command: &mut Command,
    input: &str,
    limit: Duration,
    bytes: u64,
) -> io::Result<Answer> {
    // Unlike a pipe, a file cannot fill up, and reading it does not wait for background processes.
    let file = || io::Result::Ok(File::from(memfd_create(c"ktune", MFdFlags::MFD_CLOEXEC)?));
    let (mut stdin, stdout, stderr) = (file()?, file()?, file()?);
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut child = command.process_group(0).spawn()?;
    if !wait(limit, || !matches!(child.try_wait(), Ok(None))) {
        let _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
        // A process stuck in the GPU's driver may never die.
        thread::spawn(move || child.wait());
        let why = format!("no answer within {}", humantime::format_duration(limit));
        return Err(io::Error::new(io::ErrorKind::TimedOut, why));
    }
    Ok(Answer {
        success: child.wait()?.success(),
        stdout: text(stdout, bytes)?,
        stderr: text(stderr, OUTPUT_LIMIT)?,
    })
}

fn text(mut file: File, most: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(most).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_given_its_input_and_heard() {
        let answer = run(&mut Command::new("cat"), "hello", Duration::from_secs(60)).unwrap();
        assert!(answer.success);
        assert_eq!(answer.stdout, "hello");
    }

    #[test]
    fn a_program_that_stalls_is_given_up() {
        let result = run(Command::new("sleep").arg("600"), "", Duration::from_millis(20));
        assert_eq!(result.err().map(|error| error.kind()), Some(io::ErrorKind::TimedOut));
    }
}

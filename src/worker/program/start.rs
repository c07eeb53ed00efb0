//! Starts the program of a request.

use std::fs;
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::ProgramRunner;
use super::clock::Clock;
use super::output::Output;
use super::process_tree::ProcessTree;
use super::relay::Relay;
use super::request::{ProgramKind, ProgramRequest};
use super::spool::{Delay, Spool};
use crate::journal::logs;
use crate::process;
use crate::protocol::child::missing_directory;

pub struct Started {
    pub tree: ProcessTree,
    pub clock: Clock,
    pub relay: Relay,
    pub delay: Delay,
}

impl ProgramRunner {
    pub(super) fn start(&self, request: &ProgramRequest) -> Result<Started, String> {
        let delay = Delay::default();
        let output = self.output(&request.kind, &delay)?;
        let cannot = |error: io::Error| format!("cannot prepare to run it: {error}");
        let (mut relay, mut writers) = connect(&request.kind, output).map_err(cannot)?;
        if self.prints_much || matches!(request.kind, ProgramKind::Trial { .. }) {
            relay.keep_moving();
        }
        let line = match (&request.kind, request.command.words.last()) {
            (ProgramKind::Job { is_line: true, .. }, Some(line)) => Some(line),
            _ => None,
        };
        let mut started = None;
        if let Some(words) = line.and_then(|line| self.lines.without_shell(line)) {
            // If this fails the shell is tried, which also runs a script that has no `#!` line.
            let spare = [writers[0].try_clone(), writers[1].try_clone()];
            let [stdout, stderr] = spare.map(|writer| writer.map_err(cannot));
            let used = std::mem::replace(&mut writers, [stdout?, stderr?]);
            started = self.spawn(request, &words, used).ok();
        }
        let (leader, clock) = match (started, line) {
            (Some(started), _) => started,
            (None, Some(line)) => self.spawn(request, &self.lines.in_shell(line), writers)?,
            (None, None) => self.spawn(request, &request.command.words, writers)?,
        };
        Ok(Started { tree: ProcessTree::new(leader), clock, relay, delay })
    }

    fn output(&self, kind: &ProgramKind, delay: &Delay) -> Result<Output, String> {
        let logs = &self.setup.node.logs;
        match kind {
            ProgramKind::Job { number, .. } => logs::begin(logs, *number)
                .map(Output::logged)
                .map_err(|error| format!("cannot write its logs in {}: {error}", logs.display())),
            ProgramKind::Trial { .. } => {
                let spec = self.setup.spec.clone().filter(|spec| spec.has_printed_metrics());
                Ok(Output::searched(spec.map(|spec| Spool::new(spec, logs.clone(), delay.clone()))))
            }
            ProgramKind::Build { directory } => {
                // An earlier try may have left half a build.
                let _ = fs::remove_dir_all(directory);
                fs::create_dir_all(directory)
                    .map(|()| Output::default())
                    .map_err(|error| format!("cannot make {}: {error}", directory.display()))
            }
        }
    }

    fn spawn(
        &self,
        request: &ProgramRequest,
        words: &[String],
        [stdout, stderr]: [PipeWriter; 2],
    ) -> Result<(u32, Clock), String> {
        let (program, arguments) = words.split_first().ok_or("the command is empty")?;
        let mut command = Command::new(program);
        let directory = &self.setup.node.directory;
        command.args(arguments).current_dir(directory).env("PWD", directory);
        command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        command.envs(request.command.environment.iter().map(|(name, value)| (name, value)));
        process::apply(&request.placement.environment, &mut command);
        if !self.setup.node.is_compiler {
            command.process_group(0);
        }
        if let ProgramKind::Job { number, .. } | ProgramKind::Trial { number } = &request.kind {
            command.env("KTUNE_TASK", number.to_string());
        }
        if let ProgramKind::Job { attempt, .. } = &request.kind {
            command.env("KTUNE_ATTEMPT", attempt.to_string());
        }
        let clock = Clock::start();
        let child = command.spawn().map_err(|error| self.explain(program, &error))?;
        Ok((child.id(), clock))
    }

    fn explain(&self, program: &str, error: &io::Error) -> String {
        let directory = self.setup.node.directory.display();
        if !self.setup.node.directory.is_dir() {
            return missing_directory(&self.setup.node.directory);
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

/// Returns the pipes for standard output and error. A build's output all goes to the error pipe.
fn connect(kind: &ProgramKind, output: Output) -> io::Result<(Relay, [PipeWriter; 2])> {
    let (stderr, err) = io::pipe()?;
    let (stdout, out) = match kind {
        ProgramKind::Build { .. } => (None, err.try_clone()?),
        _ => io::pipe().map(|(reader, writer)| (Some(reader), writer))?,
    };
    Ok((Relay::new([stdout, Some(stderr)], output), [out, err]))
}

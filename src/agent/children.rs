//! Starts the agent's children, talks to them, and sees that they end.

use std::io::{self, Write};
use std::mem;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use rustc_hash::FxHashMap;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedWriteHalf, pipe};
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use super::exit::Exit;
use super::framing::Reader;
use super::placing::{self, ChildEnvironment};
use super::processes::{self, MARK, Signaller};
use super::supervisor::{ChildExit, ChildId, Event, WorkerKind};
use super::tail::Tail;
use crate::gpu::mps::Control;
use crate::protocol::child::{FromCompiler, encode};
use crate::{process, slurm};

/// How long an idle compiler or worker gets to exit by itself.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a shepherd gets to end its program, which may involve an MPS server.
const PROGRAM_RUNNER_PATIENCE: Duration = Duration::from_secs(30);
/// How long the last words of a child that has ended may take to arrive.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// A child's socket, its output and its handle.
const DESCRIPTORS_EACH: usize = 3;

type Events = mpsc::UnboundedSender<Event>;

pub struct Children {
    /// Begins the mark of each.
    mark: String,
    events: Events,
    all: FxHashMap<ChildId, Handle>,
}

struct Handle {
    pid: u32,
    post: WorkerKind,
    /// Requests since the last flush, which go in one write.
    unsent: Vec<u8>,
    /// For the first write, which must not wait until the agent is idle.
    shortcut: Option<std::os::unix::net::UnixStream>,
    requests: mpsc::UnboundedSender<Vec<u8>>,
    /// Takes the time that it has left.
    end: oneshot::Sender<Duration>,
}

impl Children {
    /// There will be at most `count` at a time.
    pub fn new(mark: String, events: Events, count: usize) -> Self {
        // The usual limit does not reach to a child for each core of a large node.
        process::allow_open_files(DESCRIPTORS_EACH * count);
        Self { mark, events, all: FxHashMap::default() }
    }

    /// A child that cannot be started is gone at once, and what is said to it is dropped.
    pub fn start(&mut self, id: ChildId, post: WorkerKind, surroundings: &ChildEnvironment) {
        // Starting a whole pool takes a while, and those before this one can already be at work.
        self.flush();
        match self.spawn(id, post, surroundings) {
            Ok(handle) => drop(self.all.insert(id, handle)),
            Err(error) => {
                let exit = Err(error.to_string());
                let child_exit = ChildExit { exit, output: String::new(), spoilt_server: false };
                let _ = self.events.send(Event::Gone(id, child_exit));
            }
        }
    }

    fn spawn(
        &self,
        id: ChildId,
        post: WorkerKind,
        surroundings: &ChildEnvironment,
    ) -> io::Result<Handle> {
        let mut command = process::internal(match post {
            WorkerKind::Compiler => "compiler",
            WorkerKind::Worker { .. } => "runner",
            WorkerKind::Builder | WorkerKind::ProgramRunner { .. } => "program-runner",
        });
        let (socket, far_end) = std::os::unix::net::UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let shortcut = Some(socket.try_clone()?);
        let (answers, socket) = UnixStream::from_std(socket)?.into_split();
        let (output, printer) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        let mark = format!("{}{}.", self.mark, id.0);
        command.stdin(OwnedFd::from(far_end)).stdout(printer.try_clone()?).stderr(printer);
        command.env(MARK, &mark);
        process::apply(&slurm::environment::without_step(), &mut command);
        process::apply(&surroundings.environment, &mut command);
        // Out of reach of the terminal's INT. A shepherd makes a session, which a leader cannot.
        if !matches!(post, WorkerKind::ProgramRunner { .. }) {
            command.process_group(0);
        }
        let child = Command::from(command).spawn()?;
        let pid = child.id().ok_or(io::ErrorKind::NotFound)?;
        tracing::debug!("started {post:?} as process {pid}");
        // It starts no thread or process until it is spoken to, so doing this from outside is
        // enough, and spares the cost of a fork.
        placing::confine(pid, &surroundings.cores);
        if matches!(post, WorkerKind::Compiler | WorkerKind::Builder) {
            placing::lower_priority(pid);
            placing::kill_first_for_memory(pid);
        }

        let (requests, queue) = mpsc::unbounded_channel();
        let (end, order_to_end) = oneshot::channel();
        tokio::spawn(write_requests(socket, queue));
        let waiter = ChildWaiter {
            child,
            pid,
            mark,
            server: surroundings.daemon.as_ref().map(|daemon| daemon.control().clone()),
            answers: tokio::spawn(read_answers(
                Reader::new(answers),
                id,
                post,
                self.events.clone(),
            )),
            output: tokio::spawn(read_output(output, pid)),
        };
        let events = self.events.clone();
        tokio::spawn(async move {
            let _ = events.send(Event::Gone(id, waiter.wait_for_exit(order_to_end).await));
        });
        Ok(Handle { pid, post, unsent: Vec::new(), shortcut, requests, end })
    }

    pub fn tell<T: Serialize>(&mut self, id: ChildId, request: &T) {
        let Some(handle) = self.all.get_mut(&id) else { return };
        if let Err(error) = encode(request, &mut handle.unsent) {
            tracing::debug!("cannot speak to process {}: {error}", handle.pid);
            self.end(id, false);
        }
    }

    pub fn flush(&mut self) {
        for handle in self.all.values_mut().filter(|handle| !handle.unsent.is_empty()) {
            if let Some(mut socket) = handle.shortcut.take() {
                let written = socket.write(&handle.unsent).unwrap_or(0);
                handle.unsent.drain(..written);
            }
            let _ = handle.requests.send(mem::take(&mut handle.unsent));
        }
    }

    pub fn signal_group(&self, id: ChildId, signal: Signal) {
        if let Some(handle) = self.all.get(&id) {
            let _ = killpg(processes::pid(handle.pid), signal);
        }
    }

    /// Closes its socket, and kills it if it does not take the hint or is too busy to.
    pub fn end(&mut self, id: ChildId, patiently: bool) {
        let Some(handle) = self.all.remove(&id) else { return };
        let _ = handle.end.send(match handle.post {
            WorkerKind::Builder | WorkerKind::ProgramRunner { .. } => PROGRAM_RUNNER_PATIENCE,
            _ if patiently => PATIENCE,
            _ => Duration::ZERO,
        });
    }

    pub fn forget(&mut self, id: ChildId) {
        self.all.remove(&id);
    }
}

struct ChildWaiter {
    child: Child,
    pid: u32,
    mark: String,
    server: Option<Control>,
    answers: JoinHandle<()>,
    output: JoinHandle<Tail>,
}

impl ChildWaiter {
    async fn wait_for_exit(mut self, order_to_end: oneshot::Receiver<Duration>) -> ChildExit {
        let (patience, was_told) = tokio::select! {
            biased;
            patience = order_to_end => (patience.unwrap_or_default(), true),
            _ = self.child.wait() => (Duration::ZERO, false),
            _ = &mut self.answers => (PATIENCE, false),
        };
        let status = timeout(patience, self.child.wait()).await;
        let mut spoilt_server = false;
        if !(was_told && matches!(status, Ok(Ok(status)) if status.success())) {
            let (pid, mark, server) = (self.pid, self.mark, self.server);
            let sweep = spawn_blocking(move || {
                let mut signaller = Signaller::new(server);
                signaller.kill_all(|| processes::marked(&mark, Some(pid)));
                signaller.spoilt_server
            });
            spoilt_server = sweep.await.unwrap_or(true);
            // In case /proc hides it.
            let _ = self.child.start_kill();
        }
        let exit = match timeout(PATIENCE, self.child.wait()).await {
            Ok(Ok(status)) => status.into(),
            _ => Exit::Signal(libc::SIGKILL),
        };
        // All that it answered must be heard before its end, or the wrong task would be blamed.
        if !self.answers.is_finished() && timeout(LAST_WORDS, &mut self.answers).await.is_err() {
            self.answers.abort();
        }
        let output = timeout(LAST_WORDS, self.output).await.ok().and_then(Result::ok);
        tracing::debug!("process {} has ended: {exit:?}", self.pid);
        ChildExit { exit: Ok(exit), output: output.unwrap_or_default().text(), spoilt_server }
    }
}

/// Dropping the socket's half at the end is what the child sees as its closing.
async fn write_requests(mut socket: OwnedWriteHalf, mut queue: mpsc::UnboundedReceiver<Vec<u8>>) {
    while let Some(frames) = queue.recv().await {
        if socket.write_all(&frames).await.is_err() {
            return;
        }
    }
}

async fn read_answers(mut reader: Reader, id: ChildId, post: WorkerKind, events: Events) {
    loop {
        let event = match post {
            WorkerKind::Worker { .. } => {
                reader.receive().await.map(|answer| Event::Worker(id, answer))
            }
            WorkerKind::Builder | WorkerKind::ProgramRunner { .. } => {
                reader.receive().await.map(|answer| Event::ProgramRunner(id, answer))
            }
            WorkerKind::Compiler => reader.receive().await.map(|answer| {
                let bytes = match &answer {
                    FromCompiler::Built { binary, .. } => {
                        binary.path.metadata().map_or(0, |file| file.len())
                    }
                    _ => 0,
                };
                Event::Compiler(id, answer, bytes)
            }),
        };
        if event.is_none_or(|event| events.send(event).is_err()) {
            return;
        }
    }
}

async fn read_output(mut pipe: pipe::Receiver, pid: u32) -> Tail {
    let (mut tail, mut bytes) = (Tail::default(), vec![0; 8192]);
    while let Ok(count @ 1..) = pipe.read(&mut bytes).await {
        tracing::debug!("process {pid}: {}", String::from_utf8_lossy(&bytes[..count]).trim_end());
        tail.push(&bytes[..count]);
    }
    tail
}

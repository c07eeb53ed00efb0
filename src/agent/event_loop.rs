//! Feeds the supervisor its events, and carries out its actions.

use std::fs;
use std::future::pending;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::FutureExt;
use nix::sys::signal::Signal;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use super::AgentEnd;
use super::children::Children;
use super::cleanup::CleanupItem;
use super::memory::MemoryWatch;
use super::node::Node;
use super::outgoing::Outgoing;
use super::placing::ChildEnvironment;
use super::program_messages::{FromProgramRunner, ProgramKind, ProgramRequest};
use super::session::{Clock, SessionEnd};
use super::supervisor::{Action, ChildId, Event, Notice, Resources, Supervisor, WorkerKind};
use super::watchdog::Watchdog;
use crate::backend::build::Artifact;
use crate::protocol::{MAX_MESSAGE_BYTES, ToAgent, ToDriver, Uplink};
use crate::slurm::Signals;
use crate::spec::CommandLine;
use crate::task::{Binary, Report, Task};

/// After INT, TERM or HUP, whatever is still unsaid by then stays so.
const LAST_CALL: Duration = Duration::from_secs(4);

pub struct EventLoop<'a> {
    node: &'a Node,
    clock: Clock,
    supervisor: Supervisor,
    children: Children,
    watchdog: Option<Watchdog>,
    outgoing: Outgoing,
    memory: MemoryWatch,
    events: mpsc::UnboundedReceiver<Event>,
    notifier: mpsc::UnboundedSender<Event>,
    builds: PathBuf,
    /// The GPUs whose daemons the supervisor knows not to be running.
    servers_down: Vec<usize>,
}

impl<'a> EventLoop<'a> {
    /// Its work is ended when the lease of `leased` runs out.
    pub fn new(node: &'a Node, clock: Clock, leased: Option<&Uplink>) -> Result<Self, String> {
        let daemons = node.survey.daemons.iter().map(|daemon| daemon.directory());
        let watchdog = leased.map(|uplink| Watchdog::start(uplink, &node.mark, daemons));
        let watchdog =
            watchdog.transpose().map_err(|error| format!("cannot start a process: {error}"))?;
        let layout = node.layout()?;
        let most_children = layout.slots.len() + layout.cores + layout.compilers;
        let (notifier, events) = mpsc::unbounded_channel();
        Ok(Self {
            node,
            clock,
            builds: layout.builds.clone(),
            supervisor: Supervisor::new(node.subject(), layout, clock.now()),
            children: Children::new(node.mark.clone(), notifier.clone(), most_children),
            watchdog,
            outgoing: Outgoing::new(),
            memory: MemoryWatch::new(node.share.memory, node.share.under_slurm),
            events,
            notifier,
            servers_down: Vec::new(),
        })
    }

    /// Works until the link's end. No child outlives this.
    pub async fn work(
        mut self,
        uplink: &mut Uplink,
        signals: &mut Signals,
        early: Vec<ToAgent>,
    ) -> SessionEnd {
        uplink.send(ToDriver::Ready(self.node.survey.capacity.clone()));
        for warning in &self.node.survey.plan.warnings {
            uplink.send(ToDriver::Warning(warning.clone()));
        }
        if self.node.sends_logs {
            self.outgoing.recover_logs(&self.node.logs);
        }
        early.into_iter().for_each(|message| self.obey(message));
        let session_end = self.serve(uplink, signals).await;
        match (&session_end, &mut self.watchdog) {
            (SessionEnd::Lost(_), Some(watchdog)) => watchdog.acted().await,
            _ => self.watchdog = None,
        }
        self.handle(Event::Abort);
        self.act();
        while self.supervisor.has_children() {
            let Some(event) = self.events.recv().await else { break };
            self.handle(event);
            self.act();
        }
        if self.node.sends_logs && matches!(session_end, SessionEnd::Ended(_)) {
            self.outgoing.flush(uplink).await;
        }
        session_end
    }

    async fn serve(&mut self, uplink: &mut Uplink, signals: &mut Signals) -> SessionEnd {
        let (mut is_signalled, mut last_call) = (false, None);
        loop {
            self.act();
            self.outgoing.send(uplink);
            if self.supervisor.has_left() && self.outgoing.is_empty() {
                return SessionEnd::Ended(AgentEnd::Signalled);
            }
            let deadline = self.supervisor.next_deadline().map(|time| self.clock.instant(time));
            let mut message = None;
            tokio::select! {
                biased;
                // What the watchdog ends must not be reported as failed.
                () = lease_expired(&mut self.watchdog) => {
                    return SessionEnd::Lost("this agent's lease ran out".into());
                }
                notice = signals.next() => {
                    is_signalled = true;
                    if notice == Notice::Terminate {
                        last_call.get_or_insert(Instant::now() + LAST_CALL);
                    }
                    self.handle(Event::Signal(notice));
                }
                () = until(last_call) => return SessionEnd::Ended(AgentEnd::Signalled),
                received = uplink.recv() => message = Some(received),
                Some(event) = self.events.recv() => {
                    self.check_servers();
                    self.handle(event);
                }
                () = self.outgoing.due() => {}
                () = until(deadline) => {}
            }
            // All that has arrived is taken before anything is written, so writes come in batches.
            self.check_servers();
            while let Ok(event) = self.events.try_recv() {
                self.handle(event);
            }
            while let Some(received) = message {
                match received {
                    Ok(ToAgent::Stop) | Err(_) if is_signalled => {
                        return SessionEnd::Ended(AgentEnd::Signalled);
                    }
                    Ok(ToAgent::Stop) => return SessionEnd::Ended(AgentEnd::Stopped),
                    Ok(order) => self.obey(order),
                    Err(error) => return SessionEnd::Lost(error.to_string()),
                }
                message = uplink.recv().now_or_never();
            }
        }
    }

    fn obey(&mut self, message: ToAgent) {
        match message {
            ToAgent::Allow(slots) => self.handle(Event::Allow(slots)),
            ToAgent::Assign(tasks) => self.handle(Event::Assign(tasks)),
            ToAgent::AssignBuilt { task, binary } => {
                let event = self.take_delivery(task, &binary);
                self.handle(event);
            }
            ToAgent::Decisions { measure, forget } => {
                self.handle(Event::Decisions { measure, forget })
            }
            ToAgent::Recall(tasks) => self.handle(Event::Recall(tasks)),
            ToAgent::Retire(slots) => self.handle(Event::Retire(slots)),
            ToAgent::Drain => self.handle(Event::Drain),
            _ => {}
        }
    }

    /// A binary that cannot be used is built again here.
    fn take_delivery(&self, task: Task, bytes: &[u8]) -> Event {
        let file = tempfile::Builder::new().prefix("shipped-").tempfile_in(&self.builds);
        let stored = file.and_then(|file| {
            fs::write(&file, bytes)?;
            let artifact = Artifact::read(file.path())?;
            if !artifact.loads_here() {
                return Err(std::io::Error::other("it is too new for this node's driver"));
            }
            let digest = artifact.digest();
            Ok(Binary { path: file.keep()?.1, digest })
        });
        match stored {
            Ok(binary) => Event::Delivered(Box::new(task), binary, bytes.len() as u64),
            Err(error) => {
                tracing::debug!("cannot use a binary from another node: {error}");
                Event::Assign(vec![task])
            }
        }
    }

    fn handle(&mut self, mut event: Event) {
        if let Some(child) = self.memory.explain(&mut event) {
            self.supervisor.handle(Event::KilledForMemory(child), self.clock.now());
        }
        match &event {
            Event::ProgramRunner(child, FromProgramRunner::Done(_)) => {
                self.outgoing.finish_logs(*child)
            }
            Event::ProgramRunner(_, FromProgramRunner::Warning(text)) => {
                return self.outgoing.post(ToDriver::Warning(text.clone()));
            }
            Event::Gone(child, _) => {
                self.outgoing.finish_logs(*child);
                self.children.forget(*child);
            }
            Event::ServerRestarted(gpu, Ok(())) => self.servers_down.retain(|down| down != gpu),
            _ => {}
        }
        self.supervisor.handle(event, self.clock.now());
    }

    /// A program that starts after its daemon has died is time-sliced, and says nothing.
    fn check_servers(&mut self) {
        for (gpu, daemon) in self.node.survey.daemons.iter().enumerate() {
            if !self.servers_down.contains(&gpu) && !daemon.is_running() {
                self.servers_down.push(gpu);
                self.handle(Event::ServerDied(gpu));
            }
        }
    }

    fn act(&mut self) {
        for action in self.supervisor.poll(self.clock.now()) {
            match action {
                Action::Send(message) => self.outgoing.post(message),
                Action::Ship(report, path) => self.ship(*report, &path),
                Action::Start(child, post) => self.start(child, post),
                Action::Build(child, request) => self.children.tell(child, &request),
                Action::Run(child, request) => self.children.tell(child, &request),
                Action::ProgramRequest(child, kind, command, place) => {
                    self.send_program(child, kind, command, &place)
                }
                Action::End { child, patiently } => self.children.end(child, patiently),
                Action::Pause(child) => self.children.signal_group(child, Signal::SIGSTOP),
                Action::Resume(child) => self.children.signal_group(child, Signal::SIGCONT),
                Action::Delete(path) => drop(spawn_blocking(move || {
                    fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))
                })),
                Action::RestartServer(gpu) => self.restart_server(gpu),
            }
        }
        self.children.flush();
    }

    fn start(&mut self, child: ChildId, post: WorkerKind) {
        let node = self.node;
        let surroundings = match post {
            WorkerKind::Compiler | WorkerKind::Builder => {
                node.surroundings(&Resources::CompilePool)
            }
            WorkerKind::Worker { slot, whole: false } => node.surroundings(&Resources::Share(slot)),
            WorkerKind::Worker { slot, whole: true } => {
                node.surroundings(&Resources::Whole(vec![slot]))
            }
            // Each errand brings its own, but the server is needed if the shepherd itself dies.
            WorkerKind::ProgramRunner { slot } => ChildEnvironment {
                environment: Vec::new(),
                cores: node.share.cores.clone(),
                daemon: slot.and_then(|slot| node.surroundings(&Resources::Share(slot)).daemon),
            },
        };
        self.children.start(child, post, &surroundings);
        let setup = match post {
            WorkerKind::Compiler => node.setup(None),
            WorkerKind::Worker { slot, whole } => node.setup(Some((slot, whole))),
            WorkerKind::Builder | WorkerKind::ProgramRunner { .. } => None,
        };
        match setup {
            Some(setup) => self.children.tell(child, &setup),
            None => self.children.tell(child, &node.program_setup(post == WorkerKind::Builder)),
        }
    }

    fn send_program(
        &mut self,
        child: ChildId,
        kind: ProgramKind,
        command: CommandLine,
        place: &Resources,
    ) {
        if let ProgramKind::Job { number, .. } = kind
            && self.node.sends_logs
        {
            self.outgoing.follow_logs(child, number, &self.node.logs);
        }
        let ChildEnvironment { environment, cores, daemon } = self.node.surroundings(place);
        let mps = daemon.map(|daemon| daemon.directory().into());
        self.children.tell(child, &ProgramRequest { kind, command, environment, cores, mps });
    }

    /// A binary that cannot travel is left out, and whoever runs it builds it again.
    fn ship(&mut self, report: Report, path: &Path) {
        let binary = fs::read(path).ok().filter(|bytes| bytes.len() < MAX_MESSAGE_BYTES / 2);
        self.outgoing.post(ToDriver::Finished(vec![Report { binary, ..report }]));
    }

    fn restart_server(&mut self, gpu: usize) {
        let Some(daemon) = self.node.survey.daemons.get(gpu).cloned() else { return };
        self.servers_down.push(gpu);
        let (cleanup, notifier) = (self.node.cleanup.clone(), self.notifier.clone());
        spawn_blocking(move || {
            let result = daemon.restart().map_err(|error| error.to_string());
            cleanup.register(&CleanupItem::Daemon(daemon.directory().into(), daemon.pid()));
            drop(cleanup);
            let _ = notifier.send(Event::ServerRestarted(gpu, result));
        });
    }
}

async fn lease_expired(watchdog: &mut Option<Watchdog>) {
    match watchdog {
        Some(watchdog) => watchdog.expired().await,
        None => pending().await,
    }
}

async fn until(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => pending().await,
    }
}

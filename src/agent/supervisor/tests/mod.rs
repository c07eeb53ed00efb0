//! The supervisor on a pretend clock, with pretend children.

mod building;
mod chaos;
mod duplicates;
mod failing;
mod invariants;
mod placing;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::PathBuf;

use super::*;
use crate::agent::exit::Exit;
use crate::agent::program_messages::{Done, FromProgramRunner, ProgramKind};
use crate::backend::build;
use crate::protocol::child::{BuildRequest, FromCompiler, FromWorker, RunRequest};
use crate::spec::{self, CommandLine, Config, Digest};
use crate::task::{
    Binary, BuiltTrial, DeviceClass, Effort, Isolation, Measurement, Outcome, Placement, Report,
    Sharing, SubJob, Target, Task, Trial, Work,
};

const MPS: Sharing = Sharing::Mps { percent: 50 };
const SOURCE: &str = "void k(float *out) { out[0] = x; }\nvoid right(float *out) { out[0] = 1; }\n";
const SPEC: &str = "kernel: {name: k, file: k.c}
parameters: {x: range(100), unseen: [0, 1]}
timeout: 10s
compile_timeout: 60s
";
const ARGUMENTS: &str = "arguments: [{name: out, type: f32, size: 4, output: true}]\n";
const VERIFY: &str = "verify: {reference: right}\n";

thread_local! {
    /// Lasts as long as the test.
    static SOURCES: tempfile::TempDir = tempfile::tempdir().unwrap();
}

enum Request {
    Build(BuildRequest),
    Run(RunRequest),
    ProgramRequest(u64, Resources),
}

struct Pretend {
    post: WorkerKind,
    inbox: VecDeque<Request>,
    is_ready: bool,
    is_ending: bool,
    is_paused: bool,
}

struct Rig {
    supervisor: Supervisor,
    now: f64,
    children: BTreeMap<ChildId, Pretend>,
    /// The tasks that the driver has had no answer for.
    open: BTreeSet<TaskId>,
    reports: Vec<Report>,
    returned: Vec<u64>,
    /// Those that await a ruling.
    claims: Vec<BuiltTrial>,
    messages: Vec<ToDriver>,
    started: Vec<WorkerKind>,
    builds: Vec<BuildRequest>,
    deleted: Vec<PathBuf>,
    restarting: Vec<usize>,
}

/// `per_gpu` slots on each GPU in dealing order, or on the processor if there is none.
fn layout(gpus: usize, per_gpu: usize, sharing: Sharing) -> Layout {
    let slot = |at: usize| SlotLayout {
        gpu: at.checked_rem(gpus),
        class: DeviceClass { model: "model".into(), sharing },
        target: Target("target".into()),
    };
    let slots = (0..gpus.max(1) * per_gpu).map(slot).collect();
    Layout { slots, compilers: 2, cores: 2, builds: "/builds".into() }
}

fn kernels(yaml: &str) -> Subject {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in [("k.c", SOURCE), ("k.cu", SOURCE), ("spec.yaml", yaml)] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let spec = spec::load(&directory.path().join("spec.yaml")).unwrap().spec;
    let visibility = SOURCES.with(|sources| {
        build::write_sources(&spec, sources.path()).unwrap();
        Visibility::new(&spec, sources.path())
    });
    Subject::Kernels(Arc::new(spec), Arc::new(visibility))
}

/// Trial `n` has x = n % 100, so trials 100 apart differ only in what the source cannot see.
fn trial(number: u64) -> Task {
    let config = Config::from_iter([number as u32 % 100, number as u32 / 100 % 2]);
    let effort = Effort::Screen { may_cut_short: true, best_time: None };
    let work = Work::Trial(Trial { number, config, size: 0, effort, baseline: None });
    Task { id: TaskId(number), work, placement: Placement::default() }
}

fn careful(number: u64, isolation: Isolation) -> Task {
    let mut task = trial(number);
    if let Work::Trial(trial) = &mut task.work {
        trial.effort = Effort::Careful;
    }
    task.placement.isolation = isolation;
    task
}

fn job(number: u64, gpus: u32) -> Task {
    let command = CommandLine { words: vec!["true".into()], environment: Vec::new() };
    let (is_line, background) = (false, Default::default());
    let job = SubJob { number, attempt: 1, command, is_line, background, gpus, timeout: None };
    Task { id: TaskId(number), work: Work::Job(Box::new(job)), placement: Placement::default() }
}

fn measured(measurement: Measurement, poisoned: bool) -> FromWorker {
    FromWorker::Measured { measurement, transfer: 0.0, verify: 0.0, measure: 0.0, poisoned }
}

fn took(time: f64) -> Measurement {
    Measurement { time: Some(time), samples: vec![time], ..Measurement::new(Outcome::Ok) }
}

impl Rig {
    fn new(subject: Subject, layout: Layout) -> Self {
        let slots = layout.slots.len() as u32;
        let mut rig = Self::unallowed(subject, layout);
        rig.event(Event::Allow(slots));
        rig
    }

    fn unallowed(subject: Subject, layout: Layout) -> Self {
        Self {
            supervisor: Supervisor::new(subject, layout, 0.0),
            now: 0.0,
            children: BTreeMap::new(),
            open: BTreeSet::new(),
            reports: Vec::new(),
            returned: Vec::new(),
            claims: Vec::new(),
            messages: Vec::new(),
            started: Vec::new(),
            builds: Vec::new(),
            deleted: Vec::new(),
            restarting: Vec::new(),
        }
    }

    /// Unverified kernels, with the workers ready.
    fn of_kernels(layout: Layout) -> Self {
        let mut rig = Self::new(kernels(&format!("{SPEC}{ARGUMENTS}")), layout);
        rig.open_devices();
        rig
    }

    fn event(&mut self, event: Event) {
        self.supervisor.handle(event, self.now);
        self.poll();
    }

    fn assign(&mut self, tasks: impl IntoIterator<Item = Task>) {
        let tasks: Vec<_> = tasks.into_iter().collect();
        self.open.extend(tasks.iter().map(|task| task.id));
        self.event(Event::Assign(tasks));
    }

    /// Answers every claim.
    fn rule(&mut self, mut grants: impl FnMut(u64) -> bool) {
        let claimed = self.claims.drain(..).map(|claim| claim.task);
        let (measure, forget): (Vec<_>, Vec<_>) = claimed.partition(|task| grants(task.0));
        self.open.retain(|task| !forget.contains(task));
        self.event(Event::Decisions { measure, forget });
    }

    /// Lets time pass, waking the supervisor only when it asked to be woken.
    fn pass(&mut self, seconds: f64) {
        let end = self.now + seconds;
        while let Some(deadline) = self.supervisor.next_deadline().filter(|time| *time <= end) {
            self.now = self.now.max(deadline);
            self.poll();
        }
        self.now = end;
    }

    fn poll(&mut self) {
        for action in self.supervisor.poll(self.now) {
            self.record(action);
        }
        invariants::check(self);
    }

    fn record(&mut self, action: Action) {
        match action {
            Action::Send(ToDriver::Finished(reports)) => {
                reports.into_iter().for_each(|report| self.record_report(report));
            }
            Action::Ship(report, _) => self.record_report(*report),
            Action::Send(ToDriver::Returned(tasks)) => {
                assert!(tasks.iter().all(|task| self.open.remove(task)), "{tasks:?} twice");
                self.returned.extend(tasks.iter().map(|task| task.0));
            }
            Action::Send(ToDriver::BuiltTrials(claims)) => self.claims.extend(claims),
            Action::Send(message) => self.messages.push(message),
            Action::Start(child, post) => {
                self.started.push(post);
                let (inbox, is_ready) =
                    (VecDeque::new(), !matches!(post, WorkerKind::Worker { .. }));
                let pretend = Pretend { post, inbox, is_ready, is_ending: false, is_paused: false };
                self.children.insert(child, pretend);
            }
            Action::Build(child, request) => {
                self.builds.push(request.clone());
                self.deliver(child, Request::Build(request));
            }
            Action::Run(child, request) => self.deliver(child, Request::Run(request)),
            Action::ProgramRequest(
                child,
                ProgramKind::Job { number, .. } | ProgramKind::Trial { number },
                _,
                at,
            ) => {
                self.deliver(child, Request::ProgramRequest(number, at));
            }
            Action::End { child, .. } => self.child(child).is_ending = true,
            Action::Pause(child) => self.child(child).is_paused = true,
            Action::Resume(child) => self.child(child).is_paused = false,
            Action::Delete(path) => self.deleted.push(path),
            Action::RestartServer(gpu) => self.restarting.push(gpu),
            Action::ProgramRequest(..) => {}
        }
    }

    fn record_report(&mut self, report: Report) {
        assert!(self.open.remove(&report.task), "{:?} was answered twice", report.task);
        self.reports.push(report);
    }

    fn deliver(&mut self, child: ChildId, request: Request) {
        let child = self.child(child);
        assert!(child.is_ready && !child.is_ending);
        child.inbox.push_back(request);
    }

    fn child(&mut self, child: ChildId) -> &mut Pretend {
        self.children.get_mut(&child).unwrap()
    }

    fn find(&self, wanted: impl Fn(&Pretend) -> bool) -> Vec<ChildId> {
        self.children.iter().filter(|(_, child)| wanted(child)).map(|(id, _)| *id).collect()
    }

    /// The numbers of the trials and jobs that children have been sent, in order.
    fn running(&self) -> Vec<u64> {
        let requests = self.children.values().flat_map(|child| &child.inbox);
        let mut numbers: Vec<_> = requests.filter_map(Request::number).collect();
        numbers.sort_unstable();
        numbers
    }

    fn runner_of(&self, number: u64) -> ChildId {
        let holds = |child: &Pretend| child.inbox.iter().any(|it| it.number() == Some(number));
        *self.find(holds).first().unwrap_or_else(|| panic!("{number} is not running"))
    }

    fn open_device(&mut self, worker: ChildId) {
        let WorkerKind::Worker { slot, whole } = self.child(worker).post else { return };
        self.child(worker).is_ready = true;
        let facts = DeviceFacts {
            sm_count: Some(if whole { 132 } else { 66 }),
            under_mps: self.supervisor.has_server(slot),
            ..DeviceFacts::default()
        };
        self.event(Event::Worker(worker, FromWorker::Ready(facts)));
    }

    fn open_devices(&mut self) {
        for worker in self.find(|child| !child.is_ready && !child.is_ending) {
            self.open_device(worker);
        }
    }

    fn answer_build(&mut self, compiler: ChildId, accepts: bool, bytes: u64) {
        let Some(Request::Build(request)) = self.child(compiler).inbox.pop_front() else { return };
        let binary = Binary { path: request.destination, digest: Digest::of(&request.recipe) };
        let answer = match accepts {
            true => FromCompiler::Built { binary, cached: false },
            false => FromCompiler::Rejected { log: "error: no".into(), lasting: true },
        };
        self.event(Event::Compiler(compiler, answer, bytes));
    }

    fn busy_compilers(&self) -> Vec<ChildId> {
        self.find(|it| it.post == WorkerKind::Compiler && !it.inbox.is_empty() && !it.is_ending)
    }

    /// Answers builds until there are none.
    fn compile_if(&mut self, accepts: impl Fn(&BuildRequest) -> bool) {
        while let Some(&compiler) = self.busy_compilers().first() {
            let request = self.child(compiler).inbox.front();
            let accepted = matches!(request, Some(Request::Build(request)) if accepts(request));
            self.answer_build(compiler, accepted, 1000);
        }
    }

    fn compile(&mut self) {
        self.compile_if(|_| true);
    }

    fn answer(&mut self, number: u64, answer: FromWorker) {
        let worker = self.runner_of(number);
        if matches!(answer, FromWorker::Measured { .. }) {
            assert_eq!(self.child(worker).inbox.pop_front().unwrap().number(), Some(number));
        }
        self.event(Event::Worker(worker, answer));
    }

    fn measure(&mut self, number: u64, time: f64) {
        self.answer(number, measured(took(time), false));
    }

    fn end_job(&mut self, number: u64, done: Done) {
        let program_runner = self.runner_of(number);
        self.child(program_runner).inbox.pop_front();
        self.event(Event::ProgramRunner(program_runner, FromProgramRunner::Done(done)));
    }

    fn finish_job(&mut self, number: u64) {
        self.end_job(number, Done::new(took(1.0)));
    }

    fn die(&mut self, child: ChildId, exit: Exit) {
        self.children.remove(&child);
        let child_exit = ChildExit { exit: Ok(exit), output: "last".into(), spoilt_server: false };
        self.event(Event::Gone(child, child_exit));
    }

    /// Those that were told to end do so, and new workers open their devices.
    fn replace_children(&mut self) {
        while let Some(&child) = self.find(|child| child.is_ending).first() {
            self.die(child, Exit::Signal(libc::SIGKILL));
        }
        while let Some(gpu) = self.restarting.pop() {
            self.event(Event::ServerRestarted(gpu, Ok(())));
        }
        self.open_devices();
    }

    /// Once all that is held back has been sent.
    fn report(&mut self, number: u64) -> Report {
        self.pass(1.1);
        let report = self.reports.iter().find(|report| report.task.0 == number);
        report.unwrap_or_else(|| panic!("{number} has no report")).clone()
    }

    fn outcome(&mut self, number: u64) -> Outcome {
        self.report(number).measurement.outcome
    }
}

impl Request {
    fn number(&self) -> Option<u64> {
        match self {
            Self::Build(_) => None,
            Self::Run(request) => Some(request.trial.number),
            Self::ProgramRequest(number, _) => Some(*number),
        }
    }
}

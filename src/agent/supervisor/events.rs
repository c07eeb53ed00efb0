//! What the supervisor is told, and what it asks for.

use std::path::PathBuf;

use crate::agent::exit::Exit;
use crate::agent::program_messages::{FromProgramRunner, ProgramKind};
use crate::protocol::ToDriver;
use crate::protocol::child::{BuildRequest, FromCompiler, FromWorker, RunRequest};
pub use crate::slurm::Notice;
use crate::spec::CommandLine;
use crate::task::{Binary, DeviceClass, Report, Target, Task, TaskId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ChildId(pub u64);

/// What the supervisor must know of its node.
#[derive(Debug, Clone)]
pub struct Layout {
    pub slots: Vec<SlotLayout>,
    pub compilers: usize,
    /// How many jobs with no GPU may run at once.
    pub cores: usize,
    /// Where binaries and build directories go.
    pub builds: PathBuf,
}

#[derive(Debug, Clone)]
pub struct SlotLayout {
    /// Which of the node's GPUs; none for a CPU slot.
    pub gpu: Option<usize>,
    pub class: DeviceClass,
    pub target: Target,
}

#[derive(Debug)]
pub enum Event {
    Assign(Vec<Task>),
    /// A trial whose binary came from another node and is now a file of so many bytes.
    Delivered(Box<Task>, Binary, u64),
    Allow(u32),
    Decisions {
        measure: Vec<TaskId>,
        forget: Vec<TaskId>,
    },
    Recall(Vec<TaskId>),
    Retire(Vec<u32>),
    Drain,
    Signal(Notice),
    /// The run or the link is over: end every child.
    Abort,
    /// With the size of the binary that it built, if any.
    Compiler(ChildId, FromCompiler, u64),
    Worker(ChildId, FromWorker),
    ProgramRunner(ChildId, FromProgramRunner),
    /// The failure that this child reports next was for lack of memory.
    KilledForMemory(ChildId),
    /// The last event of every child, once its whole process tree has ended.
    Gone(ChildId, ChildExit),
    /// This GPU's MPS daemon has died.
    ServerDied(usize),
    ServerRestarted(usize, Result<(), String>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct ChildExit {
    /// Or why it could not be started.
    pub exit: Result<Exit, String>,
    /// The end of what it printed.
    pub output: String,
    /// It had to be killed without its MPS server's consent.
    pub spoilt_server: bool,
}

impl ChildExit {
    /// A sentence about `subject`, and then its last words.
    pub fn describe(&self, subject: &str) -> String {
        match &self.exit {
            Ok(exit) => exit.describe(subject, &self.output),
            Err(why) => format!("{subject} could not be started: {why}"),
        }
    }

    pub fn may_be_interruption(&self) -> bool {
        self.exit.as_ref().is_ok_and(|exit| exit.may_be_interruption())
    }
}

#[derive(Debug)]
pub enum Action {
    Send(ToDriver),
    /// Send the report with this file as its binary.
    Ship(Box<Report>, PathBuf),
    Start(ChildId, WorkerKind),
    Build(ChildId, BuildRequest),
    Run(ChildId, RunRequest),
    ProgramRequest(ChildId, ProgramKind, CommandLine, Resources),
    /// End it and all that it started; `patiently` if it is likely to exit by itself.
    End {
        child: ChildId,
        patiently: bool,
    },
    Pause(ChildId),
    Resume(ChildId),
    Delete(PathBuf),
    /// Restart this GPU's MPS server.
    RestartServer(usize),
}

/// What a child is started as.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WorkerKind {
    Compiler,
    /// A shepherd in the compile pool, for a command spec's build step.
    Builder,
    Worker {
        slot: usize,
        whole: bool,
    },
    /// Of a slot, or of a core.
    ProgramRunner {
        slot: Option<usize>,
    },
}

/// What a program may use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Resources {
    /// The slot's share.
    Share(usize),
    /// The whole of the devices of these slots.
    Whole(Vec<usize>),
    /// The n-th of the cores for jobs with no GPU.
    Core(usize),
    CompilePool,
}

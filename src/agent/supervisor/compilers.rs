//! The compile pool.

use super::builds::{BuildInput, Product, Waiter};
use super::outbox::SignalChance;
use super::{Action, ChildExit, ChildId, Resources, Supervisor, WorkerKind};
use crate::agent::program_messages::{FromProgramRunner, ProgramKind};
use crate::protocol::ToDriver;
use crate::protocol::child::{BuildRequest, FromCompiler};
use crate::spec::Digest;
use crate::task::{Binary, Measurement, Outcome, Span};

/// The place of one compiler, which is started when it is first needed.
#[derive(Default)]
pub struct CompilerState {
    pub child: Option<ChildId>,
    /// Its child has been told to end.
    pub closing: bool,
    pub work: Option<Compiling>,
}

pub struct Compiling {
    key: Digest,
    /// Moved on by each pause, as is the deadline.
    start: f64,
    deadline: f64,
    pub paused_at: Option<f64>,
    /// The most builds that have run at one time with this one, itself included.
    pub most_at_once: usize,
    /// It was killed for lack of memory although it ran alone.
    pub is_too_large: bool,
}

impl CompilerState {
    pub fn deadline(&self) -> Option<f64> {
        let work = self.work.as_ref().filter(|work| work.paused_at.is_none() && !self.closing);
        work.map(|work| work.deadline)
    }

    pub fn postpone(&mut self, seconds: f64) {
        if let Some(work) = self.work.as_mut().filter(|work| work.paused_at.is_none()) {
            work.start += seconds;
            work.deadline += seconds;
        }
    }
}

impl Supervisor {
    pub(super) fn feed_compilers(&mut self) {
        if self.seats.iter().any(|seat| seat.needs_quiet && !seat.running.is_empty()) {
            return;
        }
        self.resume_compilers();
        let Some(limit) = self.subject.spec().map(|spec| spec.measuring.compile_timeout) else {
            return;
        };
        while let Some(lane) = self.free_lane() {
            let at_once = self.lanes.iter().filter(|lane| lane.work.is_some()).count() + 1;
            if !self.throttle.allows(at_once) {
                break;
            }
            let Some((key, order, destination)) = self.builds.start_next() else { break };
            let post =
                if self.subject.is_kernels() { WorkerKind::Compiler } else { WorkerKind::Builder };
            let child = self.lanes[lane].child.unwrap_or_else(|| self.start_child(post));
            self.actions.push(match order {
                BuildInput::Kernel(recipe, target) => {
                    Action::Build(child, BuildRequest { recipe, target, destination })
                }
                BuildInput::Step(command) => {
                    let kind = ProgramKind::Build { directory: destination };
                    Action::ProgramRequest(child, kind, command, Resources::CompilePool)
                }
            });
            let deadline = self.now + limit.as_secs_f64();
            let work = Compiling {
                key,
                start: self.now,
                deadline,
                paused_at: None,
                most_at_once: 1,
                is_too_large: false,
            };
            self.lanes[lane] =
                CompilerState { child: Some(child), closing: false, work: Some(work) };
            for work in self.lanes.iter_mut().filter_map(|lane| lane.work.as_mut()) {
                work.most_at_once = work.most_at_once.max(at_once);
            }
        }
    }

    /// One whose compiler is already running, if there is one.
    fn free_lane(&self) -> Option<usize> {
        let free = self.lanes.iter().enumerate();
        let free = free.filter(|(_, lane)| lane.work.is_none() && !lane.closing);
        free.min_by_key(|(_, lane)| lane.child.is_none()).map(|(at, _)| at)
    }

    /// Stops the busy compilers where they are. Waiting for them instead would idle the node for
    /// as long as the slowest takes, each time.
    pub(super) fn pause_compilers(&mut self) {
        for lane in self.lanes.iter_mut().filter(|lane| !lane.closing) {
            if let (Some(child), Some(work @ Compiling { paused_at: None, .. })) =
                (lane.child, &mut lane.work)
            {
                work.paused_at = Some(self.now);
                self.actions.push(Action::Pause(child));
            }
        }
    }

    fn resume_compilers(&mut self) {
        for lane in &mut self.lanes {
            let paused_at = lane.work.as_mut().and_then(|work| work.paused_at.take());
            if let (Some(child), Some(paused_at)) = (lane.child, paused_at) {
                lane.postpone(self.now - paused_at);
                self.actions.push(Action::Resume(child));
            }
        }
    }

    pub(super) fn expire_lanes(&mut self) {
        for lane in 0..self.lanes.len() {
            if self.lanes[lane].deadline().is_some_and(|time| time <= self.now) {
                self.close_lane(lane);
                let limit = self.subject.spec().map(|spec| spec.measuring.compile_timeout);
                let limit = humantime::format_duration(limit.unwrap_or_default());
                let message = format!("it had not compiled after {limit} (compile_timeout)");
                let failure = Measurement::failure(Outcome::TimedOut, message);
                self.finish_build(lane, Err(Box::new((failure, SignalChance::None))), 0, false);
            }
        }
    }

    pub(super) fn dismiss_compilers(&mut self) {
        self.resume_compilers();
        (0..self.lanes.len()).for_each(|lane| self.close_lane(lane));
    }

    fn close_lane(&mut self, lane: usize) {
        let lane = &mut self.lanes[lane];
        if let Some(child) = lane.child.filter(|_| !lane.closing) {
            lane.closing = true;
            self.actions.push(Action::End { child, patiently: lane.work.is_none() });
        }
    }

    /// Puts the lane's build back in the queue. Its compiler and the idle ones end, to free memory.
    pub(super) fn requeue_build(&mut self, lane: usize) {
        self.close_lane(lane);
        let Some(work) = self.lanes[lane].work.take() else { return };
        if let (Some(_), Some(child)) = (work.paused_at, self.lanes[lane].child) {
            self.actions.push(Action::Resume(child));
        }
        self.builds.requeue(work.key);
        for idle in 0..self.lanes.len() {
            if self.lanes[idle].work.is_none() {
                self.close_lane(idle);
            }
        }
    }

    pub(super) fn lane_of(&self, child: ChildId) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.child == Some(child))
    }

    pub(super) fn hear_compiler(&mut self, child: ChildId, answer: FromCompiler, bytes: u64) {
        let Some(lane) = self.lane_of(child) else { return };
        match answer {
            FromCompiler::Built { binary, cached } => {
                self.finish_build(lane, Ok(binary), bytes, cached);
            }
            FromCompiler::Rejected { log, lasting } => {
                let failure = Measurement::failure(Outcome::CompileFailed, log);
                let failure = Measurement { is_lasting: lasting, ..failure };
                self.finish_build(lane, Err(Box::new((failure, SignalChance::Slight))), 0, false);
            }
            FromCompiler::Unable(why) => self.give_up(ToDriver::Unable(why)),
            FromCompiler::FilesRead(files) => self.send(ToDriver::FilesRead(files)),
            FromCompiler::Warning(text) => self.warn(text),
        }
    }

    pub(super) fn hear_builder(&mut self, child: ChildId, answer: FromProgramRunner) {
        let Some(lane) = self.lane_of(child) else { return };
        let FromProgramRunner::Done(done) = answer else { return };
        let Some(digest) = self.lanes[lane].work.as_ref().map(|work| work.key) else { return };
        let product = match self.builds.location(&digest) {
            Some(path) if done.measurement.outcome == Outcome::Ok => {
                Ok(Binary { path: path.into(), digest })
            }
            _ => rejection(
                done.measurement.message.unwrap_or_default(),
                SignalChance::of_exit(done.may_be_interruption),
            ),
        };
        self.finish_build(lane, product, done.bytes_built, false);
    }

    pub(super) fn vacate_lane(&mut self, child: ChildId, child_exit: &ChildExit) {
        let Some(lane) = self.lane_of(child) else { return };
        self.lanes[lane].child = None;
        self.lanes[lane].closing = false;
        let Some(key) = self.lanes[lane].work.as_ref().map(|work| work.key) else { return };
        // A compiler may die of what it built earlier, or of the node's lack of memory.
        if self.builds.retry(key) {
            self.lanes[lane].work = None;
            return;
        }
        let message = child_exit.describe("the compiler");
        if child_exit.exit.is_err() {
            self.give_up(ToDriver::Unable(message.clone()));
        }
        let signal_chance = SignalChance::of_exit(child_exit.may_be_interruption());
        self.finish_build(lane, rejection(message, signal_chance), 0, false);
    }

    fn finish_build(&mut self, lane: usize, product: Product, bytes: u64, cached: bool) {
        let Some(work) = self.lanes[lane].work.take() else { return };
        self.throttle.note_build(work.is_too_large);
        // Its answer was on the way when it was paused.
        if let (Some(_), Some(child)) = (work.paused_at, self.lanes[lane].child) {
            self.actions.push(Action::Resume(child));
        }
        let seconds = work.paused_at.unwrap_or(self.now) - work.start;
        let mut span = Some(Span { lane: lane as u32, start: work.start, seconds });
        for waiter in self.builds.complete(work.key, product.clone(), bytes) {
            match waiter {
                Waiter::Task(id) => {
                    if let Some(held) = self.tasks.get_mut(&id) {
                        held.timeline.compile = span.take();
                        held.timeline.cached = cached;
                        self.built(id, product.clone());
                    }
                }
                Waiter::Reference(at) => self.reference_built(at, product.clone()),
            }
        }
    }
}

fn rejection(log: String, signal_chance: SignalChance) -> Product {
    Err(Box::new((Measurement::failure(Outcome::CompileFailed, log), signal_chance)))
}

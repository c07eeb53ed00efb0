//! Waits until a program and its background work are over.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::attachment::Attachment;
use super::clock::SHORTEST_TICK;
use super::flock::{self, Flock};
use super::{Shepherd, Started};
use crate::agent::errand::{Chore, Errand, FromShepherd};
use crate::agent::exit::Exit;
use crate::agent::processes;
use crate::spec::Background;

/// A process that ends sooner after its program is a filter or a helper that was told to stop, and
/// its status means nothing.
const STATUS_COUNTS_AFTER: Duration = Duration::from_secs(1);
/// When background work has gone on for this long, the user is told what it is.
const NAMED_AFTER: Duration = Duration::from_secs(2);
/// Until then, the relay's thread is started only for a program that has printed something.
const SHORT_PROGRAM: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Watched {
    pub time: Duration,
    pub was_suspended: bool,
    /// It is a build step, and what it left running stays.
    pub leaves_daemons: bool,
    pub stopped_by: Option<Signal>,
    /// How the first background process to fail ended.
    pub background_failure: Option<Exit>,
}

impl Shepherd {
    pub(super) async fn watch(
        &mut self,
        chore: &Chore,
        started: &mut Started,
        attachment: &mut Attachment,
    ) -> Watched {
        let Started { flock, clock, relay, delay } = started;
        let (mut timeout, background) = self.limits(chore);
        let mut watched = Watched::default();
        let mut rest = Rest::default();
        // Setting a timer costs a system call, so one that is about to fire is left as it is.
        let due = self.tick.deadline().into_std();
        if self.tick.is_elapsed() || due > clock.next_tick() + SHORTEST_TICK {
            self.tick.as_mut().reset(clock.next_tick().into());
        }
        loop {
            let mut has_ticked = false;
            tokio::select! {
                biased;
                _ = self.terminations.recv() => watched.stopped_by = Some(Signal::SIGTERM),
                _ = self.interruptions.recv() => watched.stopped_by = Some(Signal::SIGINT),
                _ = self.deaths.recv() => {}
                _ = self.orders.receive::<Errand>() => watched.stopped_by = Some(Signal::SIGTERM),
                () = attachment.look_when_due() => {}
                () = &mut self.tick => has_ticked = true,
            }
            let failed = flock.reap();
            watched.time = clock.read().saturating_sub(delay.get());
            watched.was_suspended = clock.was_suspended;
            clock.set_stopped(flock.leader_is_stopped);
            let is_over = flock.exit.is_some()
                && (background == Background::End
                    || rest.is_over(chore, flock, &failed, &mut watched));
            if is_over || watched.stopped_by.is_some() {
                return watched;
            }
            if has_ticked {
                self.tick.as_mut().reset(clock.next_tick().into());
                if watched.time > SHORT_PROGRAM || relay.is_needed() {
                    relay.keep_moving();
                }
            }
            if rest.waited > NAMED_AFTER && !std::mem::replace(&mut rest.is_named, true) {
                self.name_the_rest(chore).await;
            }
            if timeout.take_if(|timeout| watched.time >= *timeout).is_some() {
                self.answer(&FromShepherd::Overdue).await;
            }
        }
    }

    /// The agent times a build step, because it is the one that pauses builds.
    fn limits(&self, chore: &Chore) -> (Option<Duration>, Background) {
        let measuring = self.induction.spec.as_ref().map(|spec| &spec.measuring);
        let background = measuring.map(|it| it.background).unwrap_or_default();
        match chore {
            Chore::Job { timeout, background, .. } => (*timeout, *background),
            Chore::Trial { .. } => (measuring.map(|it| it.timeout), background),
            Chore::Build { .. } => (None, background),
        }
    }

    async fn name_the_rest(&mut self, chore: &Chore) {
        let in_spec = "`background: end` in the spec";
        let (subject, setting, pids) = match chore {
            Chore::Job { number, .. } => (
                format!("job {number}"),
                "`#ktune background=end` or `--background end`",
                processes::descendants(),
            ),
            Chore::Trial { .. } => ("the command".into(), in_spec, processes::descendants()),
            Chore::Build { .. } => ("the build step".into(), in_spec, flock::without_daemons()),
        };
        let names = flock::names(&pids);
        // Many jobs leave the same program running.
        let program = names.first().and_then(|name| name.split('`').nth(1));
        if program.is_some_and(|program| self.named.insert(program.into())) {
            let text = format!(
                "{subject} has exited, and waits for what it left running: {}. If that is a helper \
                 that never ends, {setting} ends it",
                names.join(", ")
            );
            self.answer(&FromShepherd::Warning(text)).await;
        }
    }
}

/// What is left after the program itself has exited.
#[derive(Default)]
struct Rest {
    since: Option<Duration>,
    waited: Duration,
    is_named: bool,
    /// Of a build step, whose daemons are not waited for.
    awaited: Vec<u32>,
}

impl Rest {
    fn is_over(
        &mut self,
        chore: &Chore,
        flock: &Flock,
        failed: &[(u32, Exit)],
        watched: &mut Watched,
    ) -> bool {
        let is_build = matches!(chore, Chore::Build { .. });
        self.waited = watched.time.saturating_sub(*self.since.get_or_insert(watched.time));
        let counts = |(pid, _): &&(u32, Exit)| {
            self.waited > STATUS_COUNTS_AFTER && (!is_build || self.awaited.contains(pid))
        };
        let failure = failed.iter().find(counts).map(|&(_, exit)| exit);
        watched.background_failure = watched.background_failure.or(failure);
        if flock.is_empty || !is_build {
            return flock.is_empty;
        }
        // A compiler server, such as sccache's, also serves the builds that follow.
        self.awaited = flock::without_daemons();
        watched.leaves_daemons = self.awaited.is_empty() && watched.stopped_by.is_none();
        self.awaited.is_empty()
    }
}

//! Times a program, leaving out the time for which it was suspended.

use std::time::{Duration, Instant};

use crate::process::suspension;

/// The time between two readings is a hundredth of the time so far, within these bounds. It is
/// also the error in the length of a suspension.
pub const SHORTEST_TICK: Duration = Duration::from_millis(10);
const LONGEST_TICK: Duration = Duration::from_millis(200);
/// A longer gap between two readings is a suspension even with no SIGCONT, as in a frozen cgroup.
const LONGEST_GAP: Duration = Duration::from_secs(2);
/// Slurm stops a program 2 s before it stops this process. One that stays stopped by itself for
/// longer than this can time out.
const LONGEST_STOP: Duration = Duration::from_secs(5);

pub struct Clock {
    last_reading: Instant,
    running: Duration,
    /// For how long the program has been stopped while this process ran.
    stopped: Option<Duration>,
    pub was_suspended: bool,
}

impl Clock {
    pub fn start() -> Self {
        suspension::has_resumed();
        Self {
            last_reading: Instant::now(),
            running: Duration::ZERO,
            stopped: None,
            was_suspended: false,
        }
    }

    /// The time that the program has run. Call it at least once a tick.
    pub fn read(&mut self) -> Duration {
        self.advance(Instant::now(), suspension::has_resumed())
    }

    fn advance(&mut self, now: Instant, has_resumed: bool) -> Duration {
        let gap = now - std::mem::replace(&mut self.last_reading, now);
        if has_resumed || gap > LONGEST_GAP {
            self.was_suspended = true;
        } else {
            *self.stopped.as_mut().unwrap_or(&mut self.running) += gap;
        }
        self.running + self.stopped.unwrap_or_default().saturating_sub(LONGEST_STOP)
    }

    /// Says whether the program itself is stopped, as of the last reading.
    pub fn set_stopped(&mut self, is_stopped: bool) {
        self.stopped = is_stopped.then(|| self.stopped.unwrap_or_default());
        self.was_suspended |= is_stopped;
    }

    pub fn next_tick(&self) -> Instant {
        self.last_reading + (self.running / 100).clamp(SHORTEST_TICK, LONGEST_TICK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_time_between_suspensions_counts() {
        let mut clock = Clock::start();
        let start = clock.last_reading;
        let read = |clock: &mut Clock, second: u64, has_resumed| {
            clock.advance(start + Duration::from_secs(second), has_resumed).as_secs()
        };
        assert_eq!((read(&mut clock, 1, false), clock.was_suspended), (1, false));
        assert_eq!((read(&mut clock, 2, true), clock.was_suspended), (1, true));
        assert_eq!([read(&mut clock, 60, false), read(&mut clock, 61, false)], [1, 2]);
        clock.set_stopped(true);
        let while_stopped = [63, 65, 67, 69].map(|second| read(&mut clock, second, false));
        assert_eq!(while_stopped, [2, 2, 3, 5]);
        clock.set_stopped(false);
        assert_eq!(read(&mut clock, 70, false), 3);
    }
}

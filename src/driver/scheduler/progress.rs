//! Says how far the run is, and how long it has left.

use super::Scheduler;
use crate::driver::cost::Cost;
use crate::journal::{Progress, Record};

#[derive(Debug, Default)]
pub struct Pulse {
    pub work_done: Cost,
    /// When the first task went out.
    began: Option<f64>,
    due: f64,
    /// What the last record said, of the things that call for a new one at once.
    said: (&'static str, u64),
}

impl Scheduler {
    pub(super) fn report_progress(&mut self) {
        let now = self.ledger.now;
        if !self.leases.is_empty() {
            self.pulse.began.get_or_insert(now);
        }
        let (slots, compilers) = (self.fleet.classes())
            .fold((0, 0), |sum, (_, class)| (sum.0 + class.slots, sum.1 + class.compilers));
        let outlook = self.campaign.outlook();
        let phase = match () {
            () if self.closing.is_draining() => "stopping",
            () if slots == 0 && self.leases.is_empty() => "waiting for agents",
            () => outlook.phase,
        };
        let news = (phase, self.ledger.tally.reused);
        if now < self.pulse.due && news == self.pulse.said {
            return;
        }
        self.pulse.said = news;
        // Less often as a run goes on, so that a day's journal is not mostly progress.
        self.pulse.due = now + (now / 60.0).clamp(1.0, 15.0);
        self.ledger.tally.seconds.wall = now;
        let seconds_left = outlook.remaining.and_then(|remaining| {
            let elapsed = now - self.pulse.began?;
            let ideal = self.pulse.work_done.wall_time(slots, compilers);
            // Scaling by the pace so far takes in every overhead.
            let left = remaining.wall_time(slots, compilers) * elapsed / ideal;
            let limits = [self.policy.time_limit, self.policy.job_end];
            let limit = limits.into_iter().flatten().fold(f64::INFINITY, f64::min);
            left.is_finite().then(|| left.min((limit - now).max(0.0)))
        });
        self.ledger.records.push(Record::Progress(Progress {
            tally: self.ledger.tally.clone(),
            total: outlook.total,
            seconds_left,
            phase: phase.into(),
        }));
    }
}

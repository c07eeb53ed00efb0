//! Distinguishes a broken device from a series of bad tasks.
//!
//! A device is suspect when it fails more tasks in a row than is plausible, given the failure rate
//! of the other devices. It then gets no new tasks while up to two of its failed tasks run again on
//! another device (control runs). If they succeed, it is retired and its failed tasks run again.

use std::collections::{BTreeMap, BTreeSet};

use super::Scheduler;
use crate::driver::cluster::{AgentId, DeviceId, PoolKind};
use crate::driver::task_source::PendingTask;
use crate::protocol::ToAgent;
use crate::task::Outcome;

const SHORTEST_STREAK: u64 = 3;
const IMPLAUSIBLE: f64 = 0.01;
const CONTROL_RUNS: u32 = 2;
const MOST_REMEMBERED: usize = 100_000;

#[derive(Debug, Default, Clone, Copy)]
struct Score {
    results: u64,
    failures: u64,
}

#[derive(Debug, Default)]
struct DeviceRecord {
    score: Score,
    /// The number of failures since its last success, and those of them that will not be retried.
    streak: u64,
    failed: Vec<(PendingTask, Outcome)>,
    /// Its failures before that. They run again too if it is retired, since a device that is
    /// breaking down may fail only some tasks at first.
    failed_earlier: Vec<(PendingTask, Outcome)>,
    passed_checks: u32,
    health_check: Option<HealthCheck>,
    retired: bool,
}

/// The state of the control runs for a suspect device.
#[derive(Debug, Default)]
struct HealthCheck {
    awaits_control_run: bool,
    successful_runs: u32,
    cleared: bool,
}

#[derive(Debug, Default)]
pub struct Health {
    devices: BTreeMap<DeviceId, DeviceRecord>,
    overall: Score,
    /// The devices with several failures in a row, or with a health check in progress.
    watched: BTreeSet<DeviceId>,
}

impl Health {
    pub fn observe(&mut self, device: DeviceId, outcome: Outcome) {
        let record = self.devices.entry(device).or_default();
        let failed = outcome != Outcome::Ok;
        for score in [&mut record.score, &mut self.overall] {
            score.results += 1;
            score.failures += u64::from(failed);
        }
        if failed {
            record.streak += 1;
            if record.streak >= SHORTEST_STREAK {
                self.watched.insert(device);
            }
        } else if !record.retired {
            record.streak = 0;
            record.failed_earlier.append(&mut record.failed);
            if let Some(health_check) = &mut record.health_check {
                health_check.cleared = true;
            }
        }
    }

    /// Records a task that is to run again if the device is retired: it failed there, or it reused
    /// such a failure.
    pub fn note_failure(&mut self, device: DeviceId, task: PendingTask, failure: Outcome) {
        let Some(record) = self.devices.get_mut(&device) else { return };
        if record.streak > 0
            && task.control_run_for.is_none()
            && record.failed.len() + record.failed_earlier.len() < MOST_REMEMBERED
        {
            record.failed.push((task, failure));
            // A retired device is no longer watched, but its last reports may still come.
            if record.retired {
                self.watched.insert(device);
            }
        }
    }

    pub fn take_control_run(&mut self, suspect_device: DeviceId, succeeded: bool) {
        if let Some(health_check) =
            self.devices.get_mut(&suspect_device).and_then(|r| r.health_check.as_mut())
        {
            health_check.awaits_control_run = false;
            health_check.successful_runs += u32::from(succeeded);
            health_check.cleared |= !succeeded;
        }
    }
}

impl DeviceRecord {
    fn is_implausible(&self, overall: Score) -> bool {
        let results = overall.results - self.score.results;
        let failures = overall.failures - self.score.failures;
        let rate = (failures + 1) as f64 / (results + 2) as f64;
        let long_enough = self.streak >= SHORTEST_STREAK << self.passed_checks.min(20);
        long_enough && failures < results && rate.powf(self.streak as f64) < IMPLAUSIBLE
    }
}

impl Scheduler {
    pub(super) fn check_devices(&mut self) {
        if self.closing.is_wrapping_up() {
            return;
        }
        for device in self.health.watched.clone() {
            let Some(mut record) = self.health.devices.remove(&device) else { continue };
            self.check_device(device, &mut record);
            if record.retired || (record.health_check.is_none() && record.streak < SHORTEST_STREAK)
            {
                self.health.watched.remove(&device);
            }
            self.health.devices.insert(device, record);
        }
    }

    fn check_device(&mut self, device: DeviceId, record: &mut DeviceRecord) {
        if record.retired {
            return self.reopen_failures(record);
        }
        if record.health_check.is_none() {
            let has_control_run = !record.failed.is_empty();
            if !(has_control_run
                && record.is_implausible(self.health.overall)
                && self.has_alternative(device))
            {
                return;
            }
            record.health_check = Some(HealthCheck::default());
            self.pause(device, true);
        }
        let Some(health_check) = &mut record.health_check else { return };
        if health_check.cleared || !self.has_alternative(device) {
            record.failed_earlier.append(&mut record.failed);
            *record = DeviceRecord {
                failed_earlier: std::mem::take(&mut record.failed_earlier),
                score: record.score,
                passed_checks: record.passed_checks + 1,
                ..DeviceRecord::default()
            };
            self.pause(device, false);
        } else if !health_check.awaits_control_run {
            let control_run = if health_check.successful_runs < CONTROL_RUNS {
                record.failed.pop()
            } else {
                None
            };
            match control_run {
                Some((mut task, outcome)) => {
                    task.control_run_for = Some(device);
                    health_check.awaits_control_run = true;
                    self.task_source.reopen(task, outcome, &mut self.recorder);
                }
                None => self.retire_device(device, record),
            }
        }
    }

    fn retire_device(&mut self, device: DeviceId, record: &mut DeviceRecord) {
        let reason = format!(
            "{} failed {} tasks in a row, which succeed elsewhere; it is out of use, and they run \
             again",
            self.cluster.describe(device),
            record.streak
        );
        let slots = self.cluster.slots_of(device);
        self.send(device.agent, ToAgent::Retire(slots.clone()));
        self.retire(device.agent, slots, reason);
        record.retired = true;
        record.health_check = None;
        self.reopen_failures(record);
    }

    /// An agent has taken slots out of use. If that leaves a device none, its failures run again.
    pub(super) fn slots_lost(&mut self, agent: AgentId, slots: Vec<u32>, reason: String) {
        self.retire(agent, slots, reason);
        let retired = &self.cluster.agent(agent).retired;
        let is_gone = |device: &DeviceId| {
            device.agent == agent
                && self.cluster.slots_of(*device).iter().all(|slot| retired.contains(slot))
                && self.has_alternative(*device)
        };
        for device in Vec::from_iter(self.health.devices.keys().copied().filter(is_gone)) {
            self.health.devices.entry(device).or_default().retired = true;
            self.health.watched.insert(device);
        }
    }

    fn reopen_failures(&mut self, record: &mut DeviceRecord) {
        for (task, outcome) in record.failed_earlier.drain(..).chain(record.failed.drain(..)) {
            self.task_source.reopen(task, outcome, &mut self.recorder);
        }
    }

    /// Whether another device of its class is in use.
    fn has_alternative(&self, device: DeviceId) -> bool {
        let kind = self.cluster.pool_with(device).map(|pool| self.cluster.pool(pool).kind);
        let Some(PoolKind::Slots(class)) = kind else { return false };
        let is_paused =
            |other: &DeviceId| self.cluster.agent(other.agent).paused.contains(&other.slot);
        self.cluster.class(class).devices.iter().any(|other| *other != device && !is_paused(other))
    }

    fn pause(&mut self, device: DeviceId, paused: bool) {
        let slots = self.cluster.slots_of(device);
        let state = self.cluster.agent_mut(device.agent);
        match paused {
            true => state.paused.extend(slots),
            false => state.paused.retain(|slot| !slots.contains(slot)),
        }
        self.cluster_changed = true;
    }
}

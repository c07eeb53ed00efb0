//! Times one configuration on every device of a class, to find any that disagrees with its twins.
//!
//! The reference is the first configuration that works. That may be a slow one, so a later round
//! moves on to the leader if that is much quicker.

use std::collections::{BTreeMap, BTreeSet};

use super::standings::Standing;
use crate::driver::fleet::{ClassId, DeviceId, Fleet};
use crate::driver::ledger::Ledger;
use crate::spec::Config;

const INTERVAL: f64 = 300.0;
/// Healthy GPUs of one model differ by a few percent; processors that run other work, by more.
const GPU_TOLERANCE: f64 = 0.05;
const CPU_TOLERANCE: f64 = 0.25;
/// A device is doubted when this many timings in a row disagree.
const CONFIRMATIONS: u32 = 2;
/// The leader takes over as the reference if it is this many times as quick.
const QUICKER: f64 = 2.0;

#[derive(Debug)]
struct Reading {
    /// None if the reference failed there.
    time: Option<f64>,
    at: f64,
    is_judged: bool,
    /// In a row, while they are too few to doubt it.
    disagreements: u32,
}

impl Reading {
    fn is_old(&self, now: f64) -> bool {
        now >= self.at + INTERVAL
    }
}

#[derive(Debug)]
pub struct Calibration {
    is_wanted: bool,
    tolerance: f64,
    reference: Option<Standing>,
    readings: BTreeMap<DeviceId, Reading>,
    /// What a device measured while it disagreed stays in doubt, even if it recovers.
    doubted: BTreeSet<DeviceId>,
    /// Those of them that the scheduler has yet to hear of.
    pub newly_doubted: Vec<DeviceId>,
    awaited: usize,
    /// When there may next be something to do.
    due: f64,
    /// Once chosen, the device of the finals stays the same.
    judge: Option<DeviceId>,
    /// The devices that earlier invocations doubted, with their names.
    pub doubted_before: BTreeMap<DeviceId, String>,
}

impl Calibration {
    pub fn new(is_wanted: bool, is_gpu: bool) -> Self {
        Self {
            is_wanted,
            tolerance: if is_gpu { GPU_TOLERANCE } else { CPU_TOLERANCE },
            reference: None,
            readings: BTreeMap::new(),
            doubted: BTreeSet::new(),
            newly_doubted: Vec::new(),
            awaited: 0,
            due: 0.0,
            judge: None,
            doubted_before: BTreeMap::new(),
        }
    }

    pub fn fleet_changed(&mut self) {
        self.due = 0.0;
    }

    /// The devices that should time the reference now.
    pub fn poll(
        &mut self,
        fleet: &Fleet,
        class: ClassId,
        leader: Option<&Standing>,
        ledger: &mut Ledger,
    ) -> Vec<(DeviceId, Config)> {
        let devices = &fleet.class(class).devices;
        if !self.is_wanted || devices.len() < 2 || self.awaited > 0 || ledger.now < self.due {
            return Vec::new();
        }
        let Some(leader) = leader else { return Vec::new() };
        for (device, excess) in self.compare() {
            let how = match excess {
                Some(excess) if excess > 0.0 => format!("is {:.0}% slower than", excess * 100.0),
                Some(excess) => format!("is {:.0}% faster than", excess * -100.0),
                None => "fails a configuration that works on".into(),
            };
            self.newly_doubted.push(device);
            let device = fleet.describe(device);
            ledger.warn(format!("{device} {how} its twins, so it will not decide the winner"));
        }
        let reference = self.choose_reference(leader, devices, ledger.now);
        let is_due = |device: &&DeviceId| {
            let last = self.readings.get(device);
            last.is_none_or(|last| last.disagreements > 0 || last.is_old(ledger.now))
        };
        let wanted: Vec<_> =
            devices.iter().filter(is_due).map(|&device| (device, reference.clone())).collect();
        self.awaited = wanted.len();
        self.due = if wanted.is_empty() { ledger.now + INTERVAL / 10.0 } else { 0.0 };
        wanted
    }

    /// Changes it only between rounds, when no disagreement waits to be confirmed.
    fn choose_reference(&mut self, leader: &Standing, devices: &[DeviceId], now: f64) -> Config {
        let reference = self.reference.get_or_insert_with(|| leader.clone());
        let is_quicker = leader.time.zip(reference.time).is_some_and(|(a, b)| a * QUICKER < b);
        let readings = || devices.iter().filter_map(|device| self.readings.get(device));
        if is_quicker
            && readings().any(|reading| reading.is_old(now))
            && readings().all(|reading| reading.disagreements == 0)
        {
            *reference = leader.clone();
            self.readings.clear();
        }
        reference.config.clone()
    }

    /// Returns the devices that fall into doubt, each with the fraction by which it is slower.
    pub fn compare(&mut self) -> Vec<(DeviceId, Option<f64>)> {
        let mut times: Vec<f64> =
            self.readings.values().filter_map(|reading| reading.time).collect();
        times.sort_by(f64::total_cmp);
        // Of two that disagree, the slower is the one with something wrong.
        let Some(&typical) = times.get(times.len().saturating_sub(1) / 2) else {
            self.readings.values_mut().for_each(|reading| reading.disagreements = 0);
            return Vec::new();
        };
        let mut doubted = Vec::new();
        for (&device, reading) in self.readings.iter_mut().filter(|(_, r)| !r.is_judged) {
            reading.is_judged = true;
            let excess = reading.time.map(|time| time / typical - 1.0);
            let agrees =
                excess.is_some_and(|excess| excess.abs() <= self.tolerance || excess.is_nan());
            let is_settled = agrees || self.doubted.contains(&device);
            reading.disagreements = if is_settled { 0 } else { reading.disagreements + 1 };
            if reading.disagreements == CONFIRMATIONS {
                reading.disagreements = 0;
                self.doubted.insert(device);
                doubted.push((device, excess));
            }
        }
        doubted
    }

    /// Whether its last timing has yet to be compared with the others.
    pub fn has_news_of(&self, device: DeviceId) -> bool {
        self.readings.get(&device).is_some_and(|reading| !reading.is_judged)
    }

    pub fn take(&mut self, device: Option<DeviceId>, time: Option<f64>, now: f64) {
        self.missed();
        if let Some(device) = device {
            let disagreements = self.readings.get(&device).map_or(0, |last| last.disagreements);
            self.readings
                .insert(device, Reading { time, at: now, is_judged: false, disagreements });
        }
    }

    pub fn missed(&mut self) {
        self.awaited = self.awaited.saturating_sub(1);
    }

    pub fn is_idle(&self) -> bool {
        self.awaited == 0
    }

    pub fn doubts(&self, device: DeviceId) -> bool {
        self.doubted_before.contains_key(&device) || self.doubted.contains(&device)
    }

    /// The device to hold the finals on. `venue` names the one where they began, if they have.
    pub fn judge(
        &mut self,
        fleet: &Fleet,
        class: ClassId,
        venue: Option<&str>,
    ) -> Option<DeviceId> {
        let devices = &fleet.class(class).devices;
        if !self.judge.is_some_and(|judge| devices.contains(&judge)) {
            self.judge = devices.iter().copied().min_by_key(|&device| {
                let name = fleet.describe(device);
                let was_doubted = self.doubted_before.values().any(|doubted| *doubted == name);
                (self.doubts(device), was_doubted, venue != Some(&name))
            });
        }
        self.judge
    }
}

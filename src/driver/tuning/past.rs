//! The devices of earlier invocations, and which of them were outliers.

use std::collections::{BTreeMap, BTreeSet};

use super::calibration::{Calibration, Finding};
use crate::driver::cluster::{AgentId, DeviceId, device_name};
use crate::journal::{Entry, Parameters};
use crate::task::Outcome;

/// Stands for the agents of earlier invocations. No current agent has this id.
pub const DEPARTED: AgentId = AgentId(u32::MAX);

/// What the journal says of one class's devices.
#[derive(Debug, Default)]
pub struct Past {
    devices: BTreeMap<(u32, String), DeviceId>,
    /// The calibration that is being replayed, and its reference.
    replayed: Option<(Parameters, Calibration)>,
    outliers: BTreeSet<DeviceId>,
}

impl Past {
    pub fn device_of(&mut self, entry: &Entry) -> DeviceId {
        let next = DeviceId { agent: DEPARTED, slot: self.devices.len() as u32 };
        let name = device_name(&entry.node, entry.gpu.as_deref());
        *self.devices.entry((entry.agent, name)).or_insert(next)
    }

    pub fn replay(&mut self, entry: &Entry) {
        let device = self.device_of(entry);
        let has_other_reference =
            self.replayed.as_ref().is_some_and(|(reference, _)| *reference != entry.parameters);
        if has_other_reference {
            self.compare();
            self.replayed = None;
        } else if self.replayed.as_ref().is_some_and(|(_, replayed)| replayed.has_news_of(device)) {
            // A device is timed again only after a comparison, so a comparison happened here.
            self.compare();
        }
        let begin = || (entry.parameters.clone(), Calibration::new(true, entry.gpu.is_some()));
        let time = entry.time.filter(|_| entry.outcome == Outcome::Ok);
        self.replayed.get_or_insert_with(begin).1.take(Some(device), time, entry.at);
    }

    fn compare(&mut self) {
        let Some((_, replayed)) = &mut self.replayed else { return };
        for (device, finding) in replayed.compare() {
            match finding {
                Finding::Outlier(_) => self.outliers.insert(device),
                Finding::Cleared => self.outliers.remove(&device),
            };
        }
    }

    /// The outliers, with their names.
    pub fn into_outliers(mut self) -> BTreeMap<DeviceId, String> {
        self.compare();
        let named = self.devices.into_iter().map(|((_, name), device)| (device, name));
        named.filter(|(device, _)| self.outliers.contains(device)).collect()
    }
}

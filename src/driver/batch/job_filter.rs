//! Decides which jobs fit in a pool's free resources.

use std::cmp::Ordering;

use super::durations::CPU;
use crate::driver::cluster::{Cluster, PoolKind};
use crate::driver::task_source::FreeResources;

/// What a job needs. The needs that are hardest to satisfy sort first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Need {
    pub gpus: u32,
    pub has_cpu_alternative: bool,
}

impl Ord for Need {
    fn cmp(&self, other: &Self) -> Ordering {
        other.gpus.cmp(&self.gpus).then(self.has_cpu_alternative.cmp(&other.has_cpu_alternative))
    }
}

impl PartialOrd for Need {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A pool's free resources, and the facts that decide which jobs may use them.
pub struct JobFilter<'a> {
    pub free: &'a FreeResources<'a>,
    pub model: &'a str,
    pub has_gpu: bool,
    /// No other kind of device could run the jobs that this pool runs.
    pub is_only_kind: bool,
    /// The run has no GPU, so jobs that need one GPU run in a CPU slot.
    stands_in_for_gpu: bool,
}

impl<'a> JobFilter<'a> {
    pub fn new(free: &'a FreeResources<'a>, cluster: &'a Cluster) -> Option<Self> {
        let (model, has_gpu) = match free.kind {
            PoolKind::Slots(class) if cluster.class(class).is_gpu => {
                (cluster.class(class).class.model.as_str(), true)
            }
            PoolKind::Slots(_) | PoolKind::Cores => (CPU, false),
            PoolKind::Compilers => return None,
        };
        let gpu_kinds =
            cluster.classes().filter(|(_, class)| class.is_gpu && class.slots > 0).count();
        Some(Self {
            free,
            model,
            has_gpu,
            is_only_kind: gpu_kinds <= usize::from(has_gpu) && !cluster.awaits_gpus,
            stands_in_for_gpu: cluster.lacks_gpus(),
        })
    }

    pub fn weight(&self, gpus: u32) -> u32 {
        if self.has_gpu && gpus > 1 { gpus.saturating_mul(self.free.slots_per_gpu) } else { 1 }
    }

    pub fn suits(&self, need: Need) -> bool {
        match (self.has_gpu, need.gpus) {
            (true, 0) => false,
            (true, gpus) => gpus <= self.free.gpus && self.weight(gpus) <= self.free.room,
            (false, 0) => true,
            (false, gpus) => need.has_cpu_alternative || (gpus == 1 && self.stands_in_for_gpu),
        }
    }
}

//! Keeps work that needs a GPU from running without one in silence.

use super::Scheduler;
use crate::driver::cluster::AgentStatus;
use crate::task::{GpuNeed, NO_GPU};

const WITHOUT: &str =
    "If the work needs none, say so with `--gpus 0` for jobs, or `gpus: 0` in a spec";

impl Scheduler {
    /// Once every rank is ready and none has a GPU: why the run must end. Work that may do without
    /// a GPU gets a warning, if a node says that it might have had one.
    pub(super) fn check_gpus(&mut self) -> Option<String> {
        let may_get_some = self.gathering
            || self.policy.is_open
            || self.cluster.awaits_gpus
            || !self.missing_ranks.is_empty()
            || self.cluster.classes().any(|(_, class)| class.is_gpu);
        if self.policy.gpu_need == GpuNeed::None || may_get_some || self.someone_is_preparing() {
            return None;
        }
        let members = self.cluster.members().filter(|(_, it)| it.presence == AgentStatus::Working);
        let mut software = members.flat_map(|(_, member)| &member.capacity.software);
        let why = software.find(|(name, _)| name == NO_GPU)?.1.clone();
        if self.policy.gpu_need == GpuNeed::Required {
            return Some(format!("this work asks for a GPU, and {why}. {WITHOUT}"));
        }
        self.recorder.warn(format!("this work runs without a GPU: {why}. {WITHOUT}"));
        self.policy.gpu_need = GpuNeed::None;
        None
    }
}

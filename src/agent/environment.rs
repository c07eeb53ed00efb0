//! Turns a child's role or a task's resources into environment variables and a set of cores.

use std::sync::Arc;

use super::allocator::Resources;
use super::children::ChildEnvironment;
use super::node::Node;
use super::supervisor::Role;
use super::survey::gpus_in_use;
use crate::gpu::mps::{self, Daemon};
use crate::process::{Environment, tree};
use crate::protocol::child::Placement;
use crate::task::Amounts;

const CPUS_PER_TASK: &str = "SLURM_CPUS_PER_TASK";

impl Node {
    pub fn environment_for(&self, role: Role) -> ChildEnvironment {
        let mut environment = self.resources_for(role);
        match role {
            Role::Runner { .. } if self.workers().runner.runs_programs => {
                environment.variables.extend(self.sub_allocations.common_variables());
            }
            Role::Runner { .. } | Role::Compiler => {
                environment.variables.push((tree::SERIES_MARK.into(), self.series_mark.clone()));
            }
            Role::Planner => {}
        }
        environment
    }

    fn resources_for(&self, role: Role) -> ChildEnvironment {
        let unrestricted =
            ChildEnvironment { cores: self.share.cores.clone(), ..Default::default() };
        match role {
            Role::Planner | Role::Runner { slot: None, .. } => unrestricted,
            Role::Compiler => {
                ChildEnvironment { variables: self.compiler_variables(), ..unrestricted }
            }
            // Each program gets its own environment, but the daemon is needed if the runner dies.
            Role::Runner { slot: Some(slot), .. } if self.workers().runner.runs_programs => {
                ChildEnvironment { daemon: self.running_daemon(slot), ..unrestricted }
            }
            Role::Runner { slot: Some(slot), whole: false } => {
                self.environment(&Resources::Slot(slot))
            }
            Role::Runner { slot: Some(slot), whole: true } => {
                self.environment(&Resources::Devices(vec![slot]))
            }
        }
    }

    /// Completes the placement of a program.
    pub fn place(&self, resources: &Resources, placement: &mut Placement) {
        let ChildEnvironment { mut variables, mut daemon, .. } = self.environment(resources);
        let (slots, amounts) = (resources.slots(), placement.amounts);
        if let Resources::Share { slot, .. } = resources {
            daemon = self.running_daemon(*slot);
            variables.extend(self.share_variables(daemon.as_deref(), &amounts));
        }
        let is_client = daemon.is_some() || (self.survey.plan.site_mps && slots.len() == 1);
        if amounts.gpu_memory > 0 && is_client {
            variables.push(mps::memory_limit(Some(amounts.gpu_memory)));
        }
        if let Some(percent) = placement.setting.and_then(|setting| setting.percent) {
            variables.push((mps::THREAD_PERCENTAGE.into(), Some(percent.to_string())));
        }
        // Under `--mps-share auto` the neighbours change, so a job may run on all its GPU's cores.
        // It is told to start threads for only its part of them.
        let sharers = placement.setting.map_or(1, |setting| setting.jobs.max(1) as usize);
        let cores = match resources {
            _ if amounts.cpus > 0 => amounts.cpus as usize,
            Resources::Core { .. } => 1,
            Resources::Share { .. } => {
                placement.cores.len().min(self.share.core_count) * amounts.percent() as usize / 100
            }
            _ => placement.cores.len().min(self.share.core_count) / sharers,
        };
        if sharers > 1 {
            placement.defaults.push(("OMP_NUM_THREADS".into(), cores.max(1).to_string()));
        }
        variables.retain(|(name, _)| name != CPUS_PER_TASK);
        let names =
            ["KTUNE_CPUS"].into_iter().chain(self.share.under_slurm.then_some(CPUS_PER_TASK));
        variables.extend(names.map(|name| (name.into(), Some(cores.max(1).to_string()))));
        placement.environment = variables;
        placement.mps = daemon.map(|daemon| daemon.directory().into());
        let plan = &self.survey.plan;
        let gpus = slots.iter().filter_map(|&slot| plan.slots[slot].gpu);
        placement.gpus = gpus.map(|gpu| plan.gpus[gpu].clone()).collect();
        self.sub_allocations.describe(&placement.nodes, &mut placement.environment);
    }

    /// The daemon of the slot's GPU, which may have been started for shares.
    fn running_daemon(&self, slot: usize) -> Option<Arc<Daemon>> {
        let daemon = self.survey.daemons.get(self.survey.plan.slots[slot].gpu?)?;
        daemon.is_running().then(|| daemon.clone())
    }

    fn share_variables(&self, daemon: Option<&Daemon>, amounts: &Amounts) -> Environment {
        let percent = self.survey.plan.thread_percentage(amounts.percent());
        match daemon {
            Some(daemon) => {
                daemon.client_environment(Some(percent), self.run_setup.slots.memory_limit)
            }
            None => vec![(mps::THREAD_PERCENTAGE.into(), Some(percent.to_string()))],
        }
    }

    fn environment(&self, resources: &Resources) -> ChildEnvironment {
        let mut environment = match resources {
            Resources::Slot(slot) | Resources::SlotAlone(slot) => self.in_slots(&[*slot], false),
            Resources::Devices(_) | Resources::Share { .. } => {
                self.in_slots(resources.slots(), true)
            }
            Resources::Core { core, .. } => ChildEnvironment {
                variables: self.survey.plan.environment(&[], true),
                cores: core.map_or_else(|| self.share.cores.clone(), |core| vec![core]),
                daemon: None,
            },
        };
        let variables = &mut environment.variables;
        variables.push(("KTUNE_SLOT".into(), Some(resources.position().to_string())));
        if self.share.under_slurm {
            // Programs take their number of threads from this, and the step's is the whole node's.
            let cores = match resources {
                Resources::Core { .. } => 1,
                _ => environment.cores.len().min(self.share.core_count).max(1),
            };
            variables.push((CPUS_PER_TASK.into(), Some(cores.to_string())));
        }
        environment
    }

    fn in_slots(&self, slots: &[usize], whole: bool) -> ChildEnvironment {
        let plan = &self.survey.plan;
        let mut gpus: Vec<_> = slots.iter().filter_map(|&slot| plan.slots[slot].gpu).collect();
        gpus.sort_unstable();
        let is_included = |at: usize| {
            let shares_device = |&slot: &usize| plan.slots[slot].gpu == plan.slots[at].gpu;
            slots.contains(&at) || (whole && slots.iter().any(shares_device))
        };
        let included = (0..plan.slots.len()).filter(|&at| is_included(at));
        let cores = included.flat_map(|at| plan.slots[at].cores.iter().copied()).collect();

        let mut environment = plan.environment(&gpus, whole);
        let daemon = match gpus[..] {
            [gpu] if plan.needs_mps() => self.survey.daemons.get(gpu).cloned(),
            _ => None,
        };
        if let Some(daemon) = &daemon {
            let percent = environment.iter().find(|(name, _)| name == mps::THREAD_PERCENTAGE);
            let percent = percent.and_then(|(_, value)| value.as_ref()?.parse().ok());
            let memory = self.run_setup.slots.memory_limit.filter(|_| !whole);
            environment.extend(daemon.client_environment(percent, memory));
        } else if plan.needs_mps() {
            // Each of our daemons serves one GPU, so a job on several GPUs runs without MPS.
            environment.push(mps::bypass());
        }
        ChildEnvironment { variables: environment, cores, daemon }
    }

    fn compiler_variables(&self) -> Environment {
        let (plan, extra) = (&self.survey.plan, &self.survey.compiler_environment);
        let gpus = Vec::from_iter(0..if extra.is_some() { gpus_in_use(plan) } else { 0 });
        let mut variables = plan.environment(&gpus, true);
        variables.extend(extra.iter().flatten().cloned());
        variables.extend(plan.needs_mps().then(mps::bypass));
        variables
    }
}

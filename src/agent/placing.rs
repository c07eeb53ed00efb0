//! Turns a place on the node into an environment and a set of cores.

use std::sync::Arc;

use nix::sched::{CpuSet, sched_setaffinity};

use super::node::Node;
use super::processes::pid;
use super::supervisor::Resources;
use super::survey::gpus_in_use;
use crate::backend::build::BUILD_IN_WORKER;
use crate::gpu::mps::{self, Daemon};
use crate::process::Environment;

/// How much less of a contended core the compilers get. More would starve them on a machine that
/// others are using too.
const COMPILER_NICENESS: i32 = 5;

pub struct ChildEnvironment {
    pub environment: Environment,
    pub cores: Vec<usize>,
    /// The daemon that it is a client of.
    pub daemon: Option<Arc<Daemon>>,
}

impl Node {
    pub fn surroundings(&self, place: &Resources) -> ChildEnvironment {
        let plan = &self.survey.plan;
        let (mut surroundings, seat) = match place {
            Resources::Share(slot) => (self.in_slots(&[*slot], false), *slot),
            Resources::Whole(slots) => (self.in_slots(slots, true), slots[0]),
            Resources::Core(core) => {
                // From the far end, where the fewest slots are. Under a quota, any core is ours.
                let all = &self.share.cores;
                let own =
                    all.iter().rev().nth(*core).filter(|_| self.share.core_count == all.len());
                let cores = own.map_or_else(|| all.clone(), |&core| vec![core]);
                let environment = plan.environment(&[], true);
                (ChildEnvironment { environment, cores, daemon: None }, plan.slots.len() + core)
            }
            Resources::CompilePool => return self.in_compile_pool(),
        };
        surroundings.environment.push(("KTUNE_SLOT".into(), Some(seat.to_string())));
        if self.share.under_slurm {
            // Programs take their number of threads from this, and the step's is the whole node's.
            let cores = surroundings.cores.len().min(self.share.core_count).max(1);
            surroundings.environment.push(("SLURM_CPUS_PER_TASK".into(), Some(cores.to_string())));
        }
        surroundings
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
            [gpu] => self.survey.daemons.get(gpu).cloned(),
            _ => None,
        };
        if let Some(daemon) = &daemon {
            let percent = environment.iter().find(|(name, _)| name == mps::THREAD_PERCENTAGE);
            let percent = percent.and_then(|(_, value)| value.as_ref()?.parse().ok());
            let memory = self.run_setup.slots.memory_limit.filter(|_| !whole);
            environment.extend(daemon.client_environment(percent, memory));
        } else if plan.needs_mps() {
            // Each of our daemons serves one GPU, so a job on several does without.
            environment.push(mps::bypass());
        }
        ChildEnvironment { environment, cores, daemon }
    }

    fn in_compile_pool(&self) -> ChildEnvironment {
        let plan = &self.survey.plan;
        let needs_devices =
            self.spec().is_some_and(|spec| spec.backend.info().compiler_needs_device);
        let gpus = Vec::from_iter(0..if needs_devices { gpus_in_use(plan) } else { 0 });
        let mut environment = plan.environment(&gpus, true);
        if gpus.iter().any(|&gpu| plan.gpus[gpu].exclusive) {
            environment.push((BUILD_IN_WORKER.into(), Some("1".into())));
        }
        if plan.needs_mps() {
            environment.push(mps::bypass());
        }
        ChildEnvironment { environment, cores: self.share.cores.clone(), daemon: None }
    }
}

/// Keeps a process, or with 0 this thread, to these cores. Where that is refused, nothing changes.
pub fn confine(process: u32, cores: &[usize]) {
    let mut set = CpuSet::new();
    let confined = (cores.iter().try_for_each(|&core| set.set(core)))
        .and_then(|()| sched_setaffinity(pid(process), &set));
    if let Err(error) = confined {
        tracing::debug!("cannot keep process {process} to cores {cores:?}: {error}");
    }
}

/// If memory runs out, a compiler is the cheapest process to lose: its build is simply repeated.
pub fn kill_first_for_memory(process: u32) {
    let _ = std::fs::write(format!("/proc/{process}/oom_score_adj"), "500");
}

pub fn lower_priority(process: u32) {
    // SAFETY: both are plain system calls on integers.
    unsafe {
        let own = libc::getpriority(libc::PRIO_PROCESS, 0);
        libc::setpriority(libc::PRIO_PROCESS, process, own + COMPILER_NICENESS);
    }
}

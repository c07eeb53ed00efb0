//! Finds out what the node can offer a run, and starts the MPS daemons that this takes.

use std::sync::Arc;
use std::thread;

use super::cleanup::{Cleanup, CleanupItem};
use super::node::spec_of;
use crate::backend::{self, DeviceIdentity, build};
use crate::gpu::mps::{self, Daemon};
use crate::gpu::{self, Inventory, Need, PlanError, Share, Slot, SlotPlan};
use crate::protocol::{RunSetup, Stage, Workload};
use crate::spec::{BackendKind, Spec};
use crate::task::{Capacity, DeviceClass, GpuNeed, NO_GPU, SlotInfo};

pub struct Survey {
    pub plan: SlotPlan,
    /// By GPU.
    pub daemons: Vec<Arc<Daemon>>,
    pub capacity: Capacity,
}

impl Survey {
    pub fn take(run_setup: &RunSetup, share: &Share, cleanup: &Cleanup) -> Result<Self, String> {
        let spec = spec_of(run_setup).map(Arc::as_ref);
        let (survey, toolchain) = thread::scope(|scope| {
            let toolchain = scope.spawn(|| spec.map_or(Ok(Vec::new()), build::toolchain));
            (Self::of_devices(run_setup, spec, share, cleanup), toolchain.join())
        });
        let mut survey = survey?;
        let software = &survey.capacity.software;
        let versions =
            toolchain.map_err(|_| "the compiler's check failed")?.map_err(
                |error| match software.iter().find(|(name, _)| name == NO_GPU) {
                    Some((_, why)) => format!("{why}\n{error}"),
                    None => error.to_string(),
                },
            )?;
        // Which NVRTC is used depends on the GPU.
        let for_device = match spec.zip(survey.capacity.slots.first()) {
            Some((spec, slot)) => build::toolchain_for(spec, &slot.target),
            None => Ok(None),
        };
        let versions = for_device.map_err(|error| error.to_string())?.unwrap_or(versions);
        survey.capacity.software.extend(versions);
        Ok(survey)
    }

    fn of_devices(
        run_setup: &RunSetup,
        spec: Option<&Spec>,
        share: &Share,
        cleanup: &Cleanup,
    ) -> Result<Self, String> {
        let mut software = Vec::new();
        let plan = match run_setup.workload {
            Workload::Tuning { stage: Stage::CompileOnly, .. } => None,
            _ => plan_slots(run_setup, spec.map_or(Need::Jobs, Need::of), share, &mut software)?,
        };
        let mut plan = plan.unwrap_or_else(|| SlotPlan::without_slots(share, &run_setup.slots));
        let backend = spec.map_or(BackendKind::Command, |spec| spec.backend);
        let used = gpus_in_use(&plan);
        let served = if plan.needs_mps() { &plan.gpus[..used] } else { &[] };
        let daemons = for_each_at_once(served, |gpu| {
            let daemon = Daemon::start(gpu).map_err(|error| error.to_string())?;
            cleanup.register(&CleanupItem::Daemon(daemon.directory().into(), daemon.pid()));
            Ok(Arc::new(daemon))
        })?;
        let (slots, warning) = describe_slots(&plan, backend, used, share.first_gpu)?;
        plan.warnings.extend(warning);
        let compiles =
            spec.is_some_and(|it| backend != BackendKind::Command || it.has_build_step());
        if compiles && run_setup.slots.compilers.is_none() && share.compilers() < share.core_count {
            plan.warnings.push(format!(
                "there is memory to compile on only {} of the {} cores; more, as with \
                 --mem-per-cpu=2G, would be faster",
                share.compilers(),
                share.core_count
            ));
        }
        let cores = share.core_count as u32;
        let capacity = Capacity { slots, compilers: plan.compilers, cores, software };
        Ok(Self { plan, daemons, capacity })
    }
}

impl Drop for Survey {
    fn drop(&mut self) {
        let _ = for_each_at_once(&self.daemons, |daemon| {
            daemon.quit();
            Ok(())
        });
    }
}

/// The slots use the first so many of the plan's GPUs.
pub fn gpus_in_use(plan: &SlotPlan) -> usize {
    plan.slots.iter().filter_map(|slot| slot.gpu).max().map_or(0, |last| last + 1)
}

/// None where the node can only compile for others.
fn plan_slots(
    run_setup: &RunSetup,
    need: Need,
    share: &Share,
    software: &mut Vec<(String, String)>,
) -> Result<Option<SlotPlan>, String> {
    let inventory = match need {
        Need::Cpu => Inventory::not_taken(),
        _ => gpu::discover(share).map_err(|error| error.to_string())?,
    };
    if let Ok(version) = &inventory.driver {
        software.push(("NVIDIA driver".into(), version.clone()));
    }
    match SlotPlan::new(share, &inventory, &run_setup.slots, need) {
        Ok(plan) => {
            check_gpus(run_setup.workload.gpu_need(), share, &inventory, software)?;
            Ok(Some(plan))
        }
        Err(error @ PlanError::NoGpuForKernel { .. }) => {
            software.push((NO_GPU.into(), error.to_string()));
            Ok(None)
        }
        Err(error) => Err(error.to_string()),
    }
}

/// Refuses a node whose GPUs programs could not use, since many would fall back on the processor.
/// On a node with no GPU, notes why for the driver, unless nobody could have expected one.
fn check_gpus(
    need: GpuNeed,
    share: &Share,
    inventory: &Inventory,
    software: &mut Vec<(String, String)>,
) -> Result<(), String> {
    let why = || gpu::why_no_gpu(share, inventory);
    match need {
        GpuNeed::None => {}
        _ if inventory.is_unusable => {
            return Err(format!("programs would run without their GPU, because {}", why()));
        }
        _ if !inventory.gpus.is_empty() => {}
        GpuNeed::Preferred if !share.under_slurm && !gpu::may_be_stub() => {}
        _ => software.push((NO_GPU.into(), why())),
    }
    Ok(())
}

/// The slots use the first `used` GPUs, or else the processor. Also gives a warning for the user.
fn describe_slots(
    plan: &SlotPlan,
    backend: BackendKind,
    used: usize,
    first_gpu: Option<usize>,
) -> Result<(Vec<SlotInfo>, Option<String>), String> {
    let firsts = &plan.slots[..used.max(1).min(plan.slots.len())];
    let devices = for_each_at_once(firsts, |slot| {
        let mut environment = plan.environment(slot.gpu.as_slice(), true);
        environment.extend(plan.needs_mps().then(mps::bypass));
        backend::of(backend).identify(slot.gpu.and_then(|at| plan.gpus.get(at)), &environment)
    })?;
    let describe = |slot: &Slot| {
        let gpu = slot.gpu.and_then(|at| plan.gpus.get(at));
        let DeviceIdentity { model, target, .. } = devices[slot.gpu.unwrap_or(0)].clone();
        let number = first_gpu.zip(slot.gpu).map(|(first, at)| (first + at).to_string());
        SlotInfo {
            gpu: number.or(gpu.map(|gpu| gpu.name.clone())),
            uuid: gpu.and_then(|gpu| gpu.uuid.clone()),
            class: DeviceClass { model, sharing: slot.sharing },
            target,
        }
    };
    let slots = plan.slots.iter().map(describe).collect();
    Ok((slots, devices.into_iter().find_map(|device| device.warning)))
}

/// Does blocking work for all the items side by side.
fn for_each_at_once<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R, String> + Sync,
) -> Result<Vec<R>, String> {
    if let [only] = items {
        return Ok(vec![work(only)?]);
    }
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|result| result.map_err(|_| "a set-up thread failed")?).collect()
    })
}

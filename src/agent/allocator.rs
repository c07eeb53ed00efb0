//! Hands out a node's slots, GPUs and cores. It does no I/O.

use crate::task::{DeviceClass, Isolation, Needs, Target};

/// The resources of a node.
#[derive(Debug, Clone)]
pub struct Layout {
    pub slots: Vec<SlotLayout>,
    /// How many tasks with no GPU may run at once.
    pub core_tasks: usize,
    /// The cores that such a task may be pinned to. This leaves out the cores of GPU slots.
    pub spare_cores: Vec<usize>,
}

#[derive(Debug, Clone)]
pub struct SlotLayout {
    /// Which of the node's GPUs. None for a CPU slot.
    pub gpu: Option<usize>,
    pub cores: Vec<usize>,
    pub class: DeviceClass,
    pub target: Target,
}

/// What one task may use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Resources {
    /// The slot's share of its device.
    Slot(usize),
    /// The slot's share, with the device's other slots idle.
    SlotAlone(usize),
    /// The whole devices of these slots.
    Devices(Vec<usize>),
    /// For a task with no GPU.
    Core {
        /// Numbers these tasks, starting after the slots.
        number: usize,
        /// With none, it is not pinned, because every core belongs to a slot.
        core: Option<usize>,
        /// On a node with no GPU, the slot that stays idle so that the task can use its core.
        instead_of: Option<usize>,
    },
}

impl Resources {
    /// The slot that the task runs in, or the number of a task with no GPU.
    pub fn position(&self) -> usize {
        match self {
            Self::Slot(at) | Self::SlotAlone(at) | Self::Core { number: at, .. } => *at,
            Self::Devices(slots) => slots[0],
        }
    }

    /// One slot of each device on which no other task may run.
    pub fn exclusive_slots(&self) -> &[usize] {
        match self {
            Self::SlotAlone(slot) => std::slice::from_ref(slot),
            Self::Devices(slots) => slots,
            Self::Slot(_) | Self::Core { .. } => &[],
        }
    }
}

/// Whether the runner at a position could start a task now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// It is starting, or must be replaced.
    NotReady,
    /// Its device is recovering from a fault.
    Offline,
}

pub enum Allocation {
    Available(Resources),
    /// The task waits for this slot's runner.
    AwaitsRunner(usize),
    Unavailable,
}

/// What earlier tasks in the queue are waiting for. Later tasks must not take it, or a task that
/// needs whole devices would wait for ever.
#[derive(Default)]
pub struct Reserved {
    devices: Vec<usize>,
    slots: Vec<usize>,
}

/// A GPU, or the processor for CPU slots.
pub struct Device {
    pub gpu: Option<usize>,
    pub slots: Vec<usize>,
    /// One task has it to itself.
    pub is_exclusive: bool,
    /// Orders the devices by when a task last started on them.
    last_start: u64,
}

pub struct Allocator {
    pub layout: Layout,
    pub devices: Vec<Device>,
    device_of: Vec<usize>,
    retired: Vec<bool>,
    /// The driver allows only the first so many slots.
    allowed: usize,
    /// By position.
    in_use: Vec<Option<Resources>>,
    starts: u64,
}

impl Allocator {
    pub fn new(layout: Layout) -> Self {
        let (mut devices, mut device_of) = (Vec::<Device>::new(), Vec::new());
        for (at, slot) in layout.slots.iter().enumerate() {
            let device = devices.iter().position(|it| it.gpu == slot.gpu).unwrap_or_else(|| {
                let (gpu, slots) = (slot.gpu, Vec::new());
                devices.push(Device { gpu, slots, is_exclusive: false, last_start: 0 });
                devices.len() - 1
            });
            devices[device].slots.push(at);
            device_of.push(device);
        }
        let retired = vec![false; layout.slots.len()];
        let in_use = vec![None; layout.slots.len() + layout.core_tasks];
        Self { layout, devices, device_of, retired, allowed: 0, in_use, starts: 0 }
    }

    /// The number of slots and of tasks with no GPU, together.
    pub fn positions(&self) -> usize {
        self.in_use.len()
    }

    pub fn allow(&mut self, slots: usize) {
        self.allowed = self.allowed.max(slots).min(self.layout.slots.len());
    }

    pub fn retire(&mut self, slot: usize) {
        self.retired[slot] = true;
    }

    pub fn is_retired(&self, position: usize) -> bool {
        self.retired.get(position) == Some(&true)
    }

    pub fn usable_slots(&self) -> impl Iterator<Item = usize> {
        (0..self.allowed).filter(|&slot| !self.retired[slot])
    }

    /// An index into `devices`. None for a position that is not a slot.
    pub fn device_of(&self, position: usize) -> Option<usize> {
        self.device_of.get(position).copied()
    }

    /// The slots of the position's device, including itself.
    pub fn neighbours(&self, position: usize) -> &[usize] {
        self.device_of(position).map_or(&[], |device| &self.devices[device].slots)
    }

    pub fn busy_neighbours(&self, position: usize) -> usize {
        self.neighbours(position).iter().filter(|&&slot| self.in_use[slot].is_some()).count()
    }

    pub fn in_use(&self, position: usize) -> Option<&Resources> {
        self.in_use[position].as_ref()
    }

    /// Whether the slots that are not retired could ever satisfy these needs.
    pub fn can_satisfy(&self, needs: &Needs) -> bool {
        let is_usable = |&slot: &usize| needs.allows(slot) && !self.retired[slot];
        let devices = self.devices.iter().filter(|device| device.slots.iter().any(is_usable));
        devices.take(needs.gpus as usize).count() == needs.gpus as usize
    }

    /// Chooses resources for a task. Call `take` to use them.
    pub fn find(
        &self,
        needs: &Needs,
        reserved: &mut Reserved,
        readiness: impl Fn(usize) -> Readiness,
    ) -> Allocation {
        let is_ready = |position| readiness(position) == Readiness::Ready;
        if needs.gpus == 0 {
            return self.find_core(is_ready).map_or(Allocation::Unavailable, Allocation::Available);
        }
        let open = self.open_slots(needs, reserved);
        let mut open: Vec<_> = open.filter(|&slot| readiness(slot) != Readiness::Offline).collect();
        if needs.isolation != Isolation::Shared {
            open.sort_by_key(|&slot| (self.busy_neighbours(slot), !is_ready(slot)));
            return self.find_devices(needs, open, reserved, is_ready);
        }
        let best = open.into_iter().filter(|&slot| self.is_free(slot)).min_by_key(|&slot| {
            let last_start = self.devices[self.device_of[slot]].last_start;
            (!is_ready(slot), self.busy_neighbours(slot), last_start)
        });
        match best {
            Some(slot) if is_ready(slot) => Allocation::Available(Resources::Slot(slot)),
            Some(slot) => {
                reserved.slots.push(slot);
                Allocation::AwaitsRunner(slot)
            }
            None => Allocation::Unavailable,
        }
    }

    /// The slots, busy or not, that the task may use and that no earlier task is waiting for.
    pub fn open_slots(&self, needs: &Needs, reserved: &Reserved) -> impl Iterator<Item = usize> {
        self.usable_slots().filter(move |&slot| {
            let device = self.device_of[slot];
            needs.allows(slot)
                && !self.devices[device].is_exclusive
                && !reserved.slots.contains(&slot)
                && !reserved.devices.contains(&device)
        })
    }

    pub fn take(&mut self, resources: Resources) {
        let position = resources.position();
        self.starts += 1;
        if let Some(device) = self.device_of(position) {
            self.devices[device].last_start = self.starts;
        }
        self.set_exclusive(&resources, true);
        self.in_use[position] = Some(resources);
    }

    pub fn release(&mut self, position: usize) {
        if let Some(resources) = self.in_use[position].take() {
            self.set_exclusive(&resources, false);
        }
    }

    fn set_exclusive(&mut self, resources: &Resources, is_exclusive: bool) {
        for &slot in resources.exclusive_slots() {
            self.devices[self.device_of[slot]].is_exclusive = is_exclusive;
        }
    }

    /// The pinned core and the displaced slot of each running task with no GPU.
    fn core_tasks(&self) -> impl Iterator<Item = (Option<usize>, Option<usize>)> {
        self.in_use[self.layout.slots.len()..].iter().filter_map(|resources| match resources {
            Some(Resources::Core { core, instead_of, .. }) => Some((*core, *instead_of)),
            _ => None,
        })
    }

    fn is_free(&self, slot: usize) -> bool {
        self.in_use[slot].is_none()
            && (self.layout.slots[slot].gpu.is_some()
                || self.core_tasks().all(|(_, displaced)| displaced != Some(slot)))
    }

    fn find_core(&self, is_ready: impl Fn(usize) -> bool) -> Option<Resources> {
        let slots = &self.layout.slots;
        let number = (slots.len()..self.positions())
            .find(|&at| self.in_use[at].is_none() && is_ready(at))?;
        // The last slot is the least likely to be allowed.
        let instead_of = match slots.first().is_some_and(|slot| slot.gpu.is_none()) {
            true => Some((0..slots.len()).rev().find(|&slot| self.is_free(slot))?),
            false => None,
        };
        let pinned: Vec<_> = self.core_tasks().filter_map(|(core, _)| core).collect();
        let core = self.layout.spare_cores.iter().rev().copied().find(|core| {
            !pinned.contains(core) && instead_of.is_none_or(|slot| slots[slot].cores.contains(core))
        });
        Some(Resources::Core { number, core, instead_of })
    }

    /// One slot on each of as many idle devices as the task needs.
    fn find_devices(
        &self,
        needs: &Needs,
        open: Vec<usize>,
        reserved: &mut Reserved,
        is_ready: impl Fn(usize) -> bool,
    ) -> Allocation {
        let mut chosen = Vec::new();
        for slot in open {
            let device = self.device_of[slot];
            if chosen.len() < needs.gpus as usize && !reserved.devices.contains(&device) {
                reserved.devices.push(device);
                chosen.push(slot);
            }
        }
        let Some(&first) = chosen.first() else { return Allocation::Unavailable };
        if !is_ready(first) {
            return Allocation::AwaitsRunner(first);
        }
        let is_idle = |&slot: &usize| self.neighbours(slot).iter().all(|&it| self.is_free(it));
        if chosen.len() < needs.gpus as usize || !chosen.iter().all(is_idle) {
            return Allocation::Unavailable;
        }
        chosen.sort_by_key(|&slot| (slot != first, slot));
        Allocation::Available(match needs.isolation {
            Isolation::WholeDevice => Resources::Devices(chosen),
            _ => Resources::SlotAlone(first),
        })
    }

    /// Checks that no slot, GPU or pinned core is given to two tasks.
    #[cfg(test)]
    pub fn check_invariants(&self) {
        let (mut slots, mut cores) = (Vec::new(), Vec::new());
        for resources in self.in_use.iter().flatten() {
            match resources {
                Resources::Slot(slot) => slots.push(*slot),
                Resources::Core { core, instead_of, .. } => {
                    slots.extend(instead_of.iter().copied());
                    cores.extend(core.iter().copied());
                }
                _ => slots.extend(
                    resources.exclusive_slots().iter().flat_map(|&it| self.neighbours(it)).copied(),
                ),
            }
        }
        for (slot, layout) in self.layout.slots.iter().enumerate() {
            assert!(
                slots.iter().filter(|&&it| it == slot).count() <= 1,
                "slot {slot} is used twice"
            );
            if self.in_use[slot].is_some() {
                assert!(
                    slot < self.allowed && !layout.cores.iter().any(|core| cores.contains(core))
                );
            }
        }
        assert!((0..cores.len()).all(|at| !cores[..at].contains(&cores[at])), "{cores:?}");
    }
}

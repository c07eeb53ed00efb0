//! Lists NVIDIA's GPUs through the management library, which is quicker than starting CUDA.

use std::mem::ManuallyDrop;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nvml_wrapper::enum_wrappers::device::ComputeMode;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::{Gpu, cuda_version};

const LIMIT: Duration = Duration::from_secs(30);

pub struct Listing {
    pub driver: String,
    /// The GPUs that this process may open, in PCI order.
    pub cards: Vec<Card>,
}

pub struct Card {
    pub gpu: Gpu,
    /// Its MIG instances, if it is in MIG mode.
    pub instances: Option<Vec<Gpu>>,
}

/// None if the library is absent, fails or stalls.
pub fn list() -> Option<Listing> {
    let (sender, receiver) = mpsc::channel();
    // The library is never shut down. Without persistence mode, that could take a GPU down just
    // before a worker has to bring it up again.
    let ask = move || match Nvml::init() {
        Ok(nvml) => drop(sender.send(read(&ManuallyDrop::new(nvml)))),
        Err(error) => drop(sender.send(Err(error))),
    };
    thread::Builder::new().name("nvml".into()).spawn(ask).ok()?;
    let answer = receiver.recv_timeout(LIMIT).ok()?;
    answer.inspect_err(|error| tracing::debug!("NVML lists no GPUs: {error}")).ok()
}

fn read(nvml: &Nvml) -> Result<Listing, NvmlError> {
    let mut cards = Vec::new();
    for index in 0..nvml.device_count()? {
        match nvml.device_by_index(index) {
            // CUDA does not count the devices that a control group blocks.
            Err(NvmlError::NoPermission) => {}
            device => cards.push(card(&device?)?),
        }
    }
    cards.sort_by(|a, b| a.gpu.pci_address.cmp(&b.gpu.pci_address));
    if cards.iter().all(|card| card.instances.is_none()) {
        cards.iter_mut().zip(0..).for_each(|(card, index)| card.gpu.index = Some(index));
    }
    let cuda = cuda_version(nvml.sys_cuda_driver_version()?);
    let driver = format!("{}, CUDA {cuda}", nvml.sys_driver_version()?);
    Ok(Listing { driver, cards })
}

fn card(device: &Device) -> Result<Card, NvmlError> {
    let capability = device.cuda_compute_capability()?;
    let gpu = Gpu {
        uuid: Some(device.uuid()?),
        model: device.name()?,
        arch: Some(format!("sm_{}{}", capability.major, capability.minor)),
        memory: device.memory_info().ok().map(|memory| memory.total),
        pci_address: device.pci_info().ok().map(|pci| pci.bus_id),
        exclusive: matches!(device.compute_mode(), Ok(ComputeMode::ExclusiveProcess)),
        ..Gpu::default()
    };
    let instances = device.mig_mode().is_ok_and(|mode| mode.current == 1).then(|| {
        let indices = 0..device.mig_device_count().unwrap_or(0);
        indices.filter_map(|at| instance(&device.mig_device_by_index(at).ok()?, &gpu)).collect()
    });
    Ok(Card { gpu, instances })
}

fn instance(device: &Device, parent: &Gpu) -> Option<Gpu> {
    Some(Gpu {
        uuid: Some(device.uuid().ok()?),
        model: device.name().ok()?,
        memory: device.memory_info().ok().map(|memory| memory.total),
        ..parent.clone()
    })
}

//! Lists the OpenCL devices that this process's environment leaves visible, and picks one.

use std::fs;
use std::io::{self, Write};

use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, Device};
use opencl3::error_codes::DLOPEN_RUNTIME_LOAD_FAILED;
use opencl3::platform::get_platforms;
use serde::{Deserialize, Serialize};

use crate::gpu::Share;
use crate::process::{self, Environment};
use crate::task::Target;

/// Keeps only the devices whose target holds this text, in any letter case. `cpu` also keeps
/// every processor.
const FILTER: &str = "KTUNE_OPENCL_DEVICE";
const LOADER: &str = "libOpenCL.so.1";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OpenClDevice {
    pub model: String,
    /// The platform, the model and the driver's version.
    pub target: Target,
    /// True for any device except the host's processor.
    pub is_gpu: bool,
    /// In hexadecimal, with no prefix and no dashes.
    pub uuid: Option<String>,
}

/// Checks for the loader without starting any driver.
pub fn find_loader() -> Result<(), String> {
    let named = std::env::var("OPENCL_DYLIB_PATH").unwrap_or_default();
    let mut names = named.split(';').filter(|name| !name.is_empty()).chain([LOADER]);
    // SAFETY: the loader's initialisers have no preconditions, and nothing in it is called.
    let found = names.any(|name| unsafe { libloading::Library::new(name) }.is_ok());
    found.then_some(()).ok_or_else(no_loader)
}

fn no_loader() -> String {
    format!(
        "the OpenCL loader was not found. Looked for {LOADER} in LD_LIBRARY_PATH and the system's \
         library directories; install ocl-icd, or set OPENCL_DYLIB_PATH to the library",
    )
}

/// The devices that a child with this environment sees. Listing them starts the vendors' drivers,
/// which may initialise their GPUs, so it is not done in this process.
pub fn list_devices(environment: &Environment) -> io::Result<Vec<OpenClDevice>> {
    process::ask_driver("opencl-devices", environment)
}

/// The child's side of `list_devices`.
pub fn devices_main() -> io::Result<()> {
    let devices: Vec<_> =
        visible().unwrap_or_default().into_iter().map(|(_, facts)| facts).collect();
    writeln!(io::stdout(), "{}", serde_json::to_string(&devices)?)
}

/// The device that a worker opens: the GPU with this UUID, else the first GPU, else the processor.
/// If a UUID is given, the processor is used only if the user has chosen it.
pub fn choose<'a>(devices: &'a [OpenClDevice], uuid: Option<&str>) -> Option<&'a OpenClDevice> {
    let wanted = uuid.map(|uuid| uuid.trim_start_matches("GPU-").replace('-', "").to_lowercase());
    let gpus = || devices.iter().filter(|device| device.is_gpu);
    let named = gpus().find(|device| wanted.is_some() && device.uuid == wanted);
    // An NVIDIA GPU has the same UUID in every API, so one with another UUID belongs to another
    // slot.
    let is_pinned = uuid.is_some_and(|uuid| uuid.starts_with("GPU-"))
        && wanted.is_some_and(|hex| hex.len() == 32);
    let first = gpus().find(|device| !is_pinned || device.uuid.is_none());
    let processor = devices.iter().find(|device| !device.is_gpu);
    named.or(first).or(processor.filter(|_| uuid.is_none() || is_chosen_by_user()))
}

pub fn is_chosen_by_user() -> bool {
    std::env::var_os(FILTER).is_some_and(|text| !text.is_empty())
}

/// The device of a slot. `gpu` is the model and the UUID of the slot's GPU, if it has one.
pub fn choose_for_slot<'a>(
    devices: &'a [OpenClDevice],
    gpu: Option<(&str, Option<&str>)>,
) -> Result<&'a OpenClDevice, String> {
    let chosen = choose(devices, gpu.and_then(|(_, uuid)| uuid));
    let has_nvidia = || fs::read_dir("/proc/driver/nvidia/gpus").is_ok_and(|it| it.count() > 0);
    let advice = format!("To tune for the processor, set {FILTER}=cpu");
    match (chosen, gpu) {
        (Some(device), _) if device.is_gpu || is_chosen_by_user() => Ok(device),
        (_, Some((model, _))) if !devices.is_empty() => Err(format!(
            "this run has a GPU ({model}), but OpenCL does not list it. Install the vendor's OpenCL \
             driver, or name its .icd file in OCL_ICD_VENDORS; `clinfo` lists what is found. {advice}"
        )),
        (Some(_), None) if has_nvidia() => Err(format!(
            "this node has a GPU, but this run cannot use it. Ask Slurm for it with --gres=gpu:1, \
             and check CUDA_VISIBLE_DEVICES and `nvidia-smi`. {advice}"
        )),
        (Some(_), None) if Share::of_process().slurm_gave_no_gpu() => {
            Err(format!("Slurm gave this step no GPU; ask for one with --gres=gpu:1. {advice}"))
        }
        (Some(device), None) => Ok(device),
        _ => {
            Err("OpenCL finds no device. Install the vendor's driver, or PoCL for the processor; \
                  `clinfo` lists what is found"
                .into())
        }
    }
}

/// The device that `pick` chooses, or an error that lists the devices.
pub fn find_device(
    wanted: &str,
    pick: impl Fn(&[OpenClDevice]) -> Option<&OpenClDevice>,
) -> Result<Device, String> {
    let (handles, facts): (Vec<_>, Vec<_>) = visible()?.into_iter().unzip();
    let position = pick(&facts).and_then(|chosen| facts.iter().position(|device| device == chosen));
    position.and_then(|at| handles.get(at).copied()).ok_or_else(|| {
        let targets: Vec<_> = facts.iter().map(|device| device.target.0.as_str()).collect();
        format!(
            "OpenCL has no {wanted} here; it lists [{}]. Drivers are named in /etc/OpenCL/vendors or \
             OCL_ICD_VENDORS, and {FILTER} narrows the list; PoCL runs kernels on the processor",
            targets.join("; ")
        )
    })
}

fn visible() -> Result<Vec<(Device, OpenClDevice)>, String> {
    let platforms = match get_platforms() {
        Err(error) if error.0 == DLOPEN_RUNTIME_LOAD_FAILED => return Err(no_loader()),
        platforms => platforms.unwrap_or_default(),
    };
    let filter = std::env::var(FILTER).unwrap_or_default().to_lowercase();
    let mut found = Vec::new();
    for platform in platforms {
        for device in platform
            .get_devices(CL_DEVICE_TYPE_ALL)
            .unwrap_or_default()
            .into_iter()
            .map(Device::new)
        {
            let model = device.name().unwrap_or_default().trim().to_owned();
            let (platform, driver) =
                (platform.name().unwrap_or_default(), device.driver_version().unwrap_or_default());
            let target = Target(format!("{platform}: {model}, driver {driver}"));
            let is_gpu = device.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_CPU == 0);
            let has_uuid =
                device.extensions().is_ok_and(|names| names.contains("cl_khr_device_uuid"));
            let uuid = has_uuid.then(|| device.uuid_khr().ok()).flatten().map(hex::encode);
            let is_kept = target.0.to_lowercase().contains(&filter) || (filter == "cpu" && !is_gpu);
            if device.available().unwrap_or(false) && is_kept {
                found.push((device, OpenClDevice { model, target, is_gpu, uuid }));
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slots_gpu_comes_first_and_another_slots_never() {
        let device = |model: &str, is_gpu, uuid: Option<String>| OpenClDevice {
            model: model.into(),
            target: Target(model.into()),
            is_gpu,
            uuid,
        };
        let hex = |digit: &str| digit.repeat(32);
        let devices = [
            device("cpu", false, None),
            device("a", true, Some(hex("a"))),
            device("b", true, Some(hex("b"))),
        ];
        let chosen =
            |uuid: Option<String>| choose(&devices, uuid.as_deref()).unwrap().model.clone();
        assert_eq!(chosen(None), "a");
        assert_eq!(chosen(Some("GPU-BBBBBBBB-bbbb-bbbb-bbbb-bbbbbbbbbbbb".into())), "b");
        assert_eq!(choose(&devices, Some(&format!("GPU-{}", hex("c")))), None);
        assert_eq!(choose(&[], None), None);
    }
}

//! The driver, and a context on the one GPU that this process may see.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::LazyLock;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use crate::backend::run::Fault;
use crate::gpu;

/// CUDA 12.0. Functions that are newer must be checked with `has_symbol` before they are called.
const OLDEST_DRIVER: i32 = 12_000;
/// CUDA 12.3, whose driver is the first to tell a process that it is a client of MPS.
const FIRST_TO_REPORT_MPS: i32 = 12_030;

/// The primary context, current on the thread that opened it. Every object created in it keeps it
/// alive.
#[derive(Clone)]
pub struct Context(Rc<Primary>);

struct Primary {
    device: sys::CUdevice,
    under_mps: OnceCell<bool>,
}

impl Drop for Primary {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and all that was made in it has been dropped.
        let _ = unsafe { result::primary_ctx::release(self.device) };
    }
}

impl Context {
    /// Opens the first visible GPU, which must be the one with this UUID if one is given.
    pub fn open(uuid: Option<&str>) -> Result<Self, Fault> {
        start_driver()?;
        let unable = |error| Fault::Unable(format!("cannot open the GPU: {}", describe(error)));
        let device = result::device::get(0).map_err(unable)?;
        // SAFETY: the driver has just given the device.
        let handle = unsafe { result::primary_ctx::retain(device) }.map_err(unable)?;
        let context = Self(Rc::new(Primary { device, under_mps: OnceCell::new() }));
        // SAFETY: the context is retained until the last clone of `context` is dropped.
        unsafe { result::ctx::set_current(handle) }.map_err(unable)?;
        let found = context.uuid().map_err(unable)?;
        if let Some(wanted) = uuid
            && !wanted.to_ascii_lowercase().ends_with(&found)
            && !is_old_mig_name(wanted)
        {
            return Err(Fault::Unable(format!(
                "CUDA opened GPU-{found} in place of {wanted}; something, perhaps the site's MPS \
                 daemon, has renumbered the GPUs"
            )));
        }
        Ok(context)
    }

    /// In lower case, without `GPU-` or `MIG-`.
    pub fn uuid(&self) -> Result<String, DriverError> {
        let mut uuid = sys::CUuuid { bytes: [0; 16] };
        // SAFETY: the device is valid, and the driver writes one UUID.
        unsafe { sys::cuDeviceGetUuid_v2(&mut uuid, self.device()) }.result()?;
        Ok(gpu::uuid_digits(uuid.bytes.map(|byte| byte.to_ne_bytes()[0])))
    }

    /// Under an MPS thread percentage, this counts only the SMs of the share.
    pub fn sm_count(&self) -> u32 {
        self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    }

    pub fn under_mps(&self) -> bool {
        *self.0.under_mps.get_or_init(|| {
            self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MPS_ENABLED) != 0
                || (driver_number() < FIRST_TO_REPORT_MPS && gpu::mps::serves_this_process())
        })
    }

    /// 0 if the driver is too old to have the attribute.
    pub(super) fn attribute(&self, attribute: Attribute) -> u32 {
        // SAFETY: the device is valid.
        let value = unsafe { result::device::get_attribute(self.device(), attribute) };
        value.map_or(0, |value| value.try_into().unwrap_or(0))
    }

    pub(super) fn device(&self) -> sys::CUdevice {
        self.0.device
    }

    /// Turns a CUDA error into a `Fault`. The code does not show whether the context is corrupted,
    /// so this synchronizes: a corrupted context fails every later call.
    pub(super) fn check<T>(&self, doing: &str, result: Result<T, DriverError>) -> Result<T, Fault> {
        result.map_err(|error| match (error.0, result::ctx::synchronize()) {
            (
                CUresult::CUDA_ERROR_ECC_UNCORRECTABLE | CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE,
                _,
            ) => Fault::Unable(format!("the GPU is faulty: {}", describe(error))),
            (_, Err(sticky)) => Fault::Crash(describe(sticky)),
            (CUresult::CUDA_ERROR_OUT_OF_MEMORY, _) => {
                Fault::OutOfMemory(format!("cannot {doing}: {}", describe(error)))
            }
            _ => Fault::Launch(format!("cannot {doing}: {}", describe(error))),
        })
    }
}

/// Waits for GPU work that host code has started, if it has opened a context. An error in that work
/// corrupts the context for all later host code.
pub fn wait_for_host_code() -> Result<(), Fault> {
    static HAS_DRIVER: LazyLock<bool> = LazyLock::new(has_driver);
    if *HAS_DRIVER && result::ctx::get_current().is_ok_and(|current| current.is_some()) {
        match result::ctx::synchronize() {
            // The code has ended with `cudaDeviceReset`.
            Ok(()) | Err(DriverError(CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED)) => {}
            Err(error) => return Err(Fault::Crash(describe(error))),
        }
    }
    Ok(())
}

/// `MIG-GPU-<uuid>/<instance>/<compute instance>` holds its parent's UUID, and not its own.
fn is_old_mig_name(name: &str) -> bool {
    name.starts_with("MIG-GPU-")
}

/// Whether the driver has this function; cudarc panics if it does not. The library must be loaded.
pub(super) fn has_symbol(name: &str) -> bool {
    // SAFETY: the library has been loaded, and the symbol is looked up but not used.
    unsafe { sys::culib().get::<*const ()>(name.as_bytes()) }.is_ok()
}

pub(super) fn describe(error: DriverError) -> String {
    match (error.error_string(), error.error_name()) {
        (Ok(text), Ok(name)) => format!("{} ({})", text.to_string_lossy(), name.to_string_lossy()),
        _ => format!("CUDA error {}", error.0 as u32),
    }
}

/// The newest CUDA that the driver runs, as `12.4`.
pub(super) fn driver_version() -> String {
    gpu::cuda_version(driver_number())
}

fn driver_number() -> i32 {
    let mut number = 0;
    // SAFETY: the driver writes one integer, and needs no initialisation for it.
    unsafe { sys::cuDriverGetVersion(&mut number) };
    number
}

fn has_driver() -> bool {
    // SAFETY: loading NVIDIA's driver library has no preconditions.
    let is_present = unsafe { sys::is_culib_present() };
    is_present && ["cuDriverGetVersion", "cuInit", "cuGetErrorName"].into_iter().all(has_symbol)
}

fn start_driver() -> Result<(), Fault> {
    if !has_driver() {
        return Err(Fault::Unable(
            "no NVIDIA driver: libcuda.so and libcuda.so.1 were looked for on LD_LIBRARY_PATH and \
             in the system's library directories; run on a GPU node, and in a container pass the \
             driver in (--nv or --gpus)"
                .into(),
        ));
    }
    result::init().map_err(|error| {
        let advice = match error.0 {
            CUresult::CUDA_ERROR_NO_DEVICE => "; check CUDA_VISIBLE_DEVICES and the job's --gres",
            CUresult::CUDA_ERROR_STUB_LIBRARY => "; take the toolkit's stubs off LD_LIBRARY_PATH",
            _ => "",
        };
        Fault::Unable(format!("the NVIDIA driver does not start: {}{advice}", describe(error)))
    })?;
    if driver_number() < OLDEST_DRIVER {
        return Err(Fault::Unable(format!(
            "the NVIDIA driver is for CUDA {}, and 12.0 or later is needed",
            driver_version()
        )));
    }
    Ok(())
}

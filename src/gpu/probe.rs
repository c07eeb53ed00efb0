//! Asks CUDA itself which devices it sees. That starts CUDA, so it is done in a child process.

use std::ffi::{CStr, c_char, c_int};
use std::io::{self, Write};

use libloading::Library;
use serde::{Deserialize, Serialize};

use super::Gpu;
use crate::process::{self, Environment};

const LIBRARY: &str = "libcuda.so.1";

const STUB_LIBRARY: c_int = 34;
const NO_DEVICE: c_int = 100;
const INVALID_DEVICE: c_int = 101;
const COMPUTE_MODE: c_int = 20;
const EXCLUSIVE_PROCESS: c_int = 3;
const CAPABILITY_MAJOR: c_int = 75;
const CAPABILITY_MINOR: c_int = 76;

#[derive(Debug, Serialize, Deserialize)]
pub struct Sight {
    pub driver: String,
    /// In CUDA's order, and without names.
    pub gpus: Vec<Gpu>,
}

/// Loads the driver's library without starting it.
pub fn load_driver() -> Result<Library, String> {
    // SAFETY: the library's initialisers ask nothing of the caller.
    unsafe { Library::new(LIBRARY) }.map_err(|_| {
        format!("{LIBRARY} is not in LD_LIBRARY_PATH or the system's library directories")
    })
}

/// Whether this machine may have GPUs. It starts no driver.
pub fn has_driver() -> bool {
    super::amd::has_driver() || load_driver().is_ok()
}

/// Whether `libcuda` appears to be a stub and not a working driver. This does not start CUDA.
pub fn may_be_stub() -> bool {
    load_driver().map(Driver).is_ok_and(|driver| driver.version().is_err())
}

/// The file from which the library has been loaded.
fn loaded_path() -> Option<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    paths.find(|path| path.contains("/libcuda.so")).map(String::from)
}

/// The GPUs that a child with this environment sees, or why its driver does not work.
pub fn look(environment: &Environment) -> io::Result<Result<Sight, String>> {
    process::ask_driver("probe", environment)
}

/// The child's side of `look`.
pub fn probe_main() -> io::Result<()> {
    let sight = load_driver().and_then(|library| Driver(library).sight());
    writeln!(io::stdout(), "{}", serde_json::to_string(&sight)?)
}

struct Driver(Library);

/// Calls a driver function with these argument types, and gives its status.
macro_rules! status {
    ($driver:expr, $name:literal, $($argument:expr => $type:ty),*) => {
        // SAFETY: each use gives the types that cuda.h declares, and pointers to enough room.
        unsafe {
            let function = $driver.0.get::<unsafe extern "C" fn($($type),*) -> c_int>($name);
            function.map(|function| function($($argument),*))
        }
        .map_err(|_| format!("{LIBRARY} lacks {}; it is too old", $name))
    };
}

macro_rules! call {
    ($driver:expr, $name:literal, $($rest:tt)*) => {
        status!($driver, $name, $($rest)*).and_then(|status| $driver.check($name, status))
    };
}

impl Driver {
    fn check(&self, function: &str, status: c_int) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        if status == STUB_LIBRARY {
            return Err(format!(
                "{} is the CUDA toolkit's stub, which is only for linking; take its directory \
                 out of LD_LIBRARY_PATH",
                loaded_path().unwrap_or(LIBRARY.into())
            ));
        }
        let mut text = std::ptr::null();
        let _ = status!(self, "cuGetErrorString", status => c_int, &mut text => *mut *const c_char);
        // SAFETY: where the driver set the pointer, it is to a static C string.
        let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy());
        Err(format!("{function} failed with error {status} ({})", text.unwrap_or("unknown".into())))
    }

    fn sight(&self) -> Result<Sight, String> {
        let mut count = 0;
        match status!(self, "cuInit", 0 => u32)? {
            NO_DEVICE | INVALID_DEVICE if has_kernel_module() => {}
            status => {
                self.check("cuInit", status)?;
                call!(self, "cuDeviceGetCount", &mut count => *mut c_int)?;
            }
        }
        Ok(Sight {
            driver: format!("CUDA {}", cuda_version(self.version()?)),
            gpus: (0..count).map(|ordinal| self.gpu(ordinal)).collect::<Result<_, _>>()?,
        })
    }

    fn version(&self) -> Result<c_int, String> {
        let mut version = 0;
        call!(self, "cuDriverGetVersion", &mut version => *mut c_int).map(|()| version)
    }

    fn gpu(&self, ordinal: c_int) -> Result<Gpu, String> {
        let mut device = 0;
        call!(self, "cuDeviceGet", &mut device => *mut c_int, ordinal => c_int)?;
        let attribute = |which: c_int| {
            let mut value = 0;
            call!(self, "cuDeviceGetAttribute",
                &mut value => *mut c_int, which => c_int, device => c_int)
            .map(|()| value)
        };
        let (mut model, mut address, mut uuid, mut memory) = ([0; 256], [0; 32], [0; 16], 0);
        call!(self, "cuDeviceGetName",
            model.as_mut_ptr() => *mut u8, 255 => c_int, device => c_int)?;
        call!(self, "cuDeviceGetUuid_v2", &mut uuid => *mut [u8; 16], device => c_int)?;
        let sized = call!(self, "cuDeviceTotalMem_v2", &mut memory => *mut usize, device => c_int);
        let placed = call!(self, "cuDeviceGetPCIBusId",
            address.as_mut_ptr() => *mut u8, 31 => c_int, device => c_int);
        Ok(Gpu {
            name: String::new(),
            index: None,
            uuid: Some(format!("GPU-{}", uuid_digits(uuid))),
            model: c_text(&model),
            arch: Some(format!(
                "sm_{}{}",
                attribute(CAPABILITY_MAJOR)?,
                attribute(CAPABILITY_MINOR)?
            )),
            memory: sized.ok().map(|()| memory as u64),
            pci_address: placed.ok().map(|()| c_text(&address)),
            exclusive: attribute(COMPUTE_MODE) == Ok(EXCLUSIVE_PROCESS),
        })
    }
}

/// Writes the driver's 12040 as `12.4`.
pub fn cuda_version(number: i32) -> String {
    format!("{}.{}", number / 1000, number % 1000 / 10)
}

/// A UUID as NVIDIA writes it after `GPU-` or `MIG-`.
pub fn uuid_digits(bytes: [u8; 16]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|range| hex::encode(&bytes[range])).join("-")
}

/// A login node often has the driver's library but no kernel module.
pub fn has_kernel_module() -> bool {
    ["/dev/nvidiactl", "/dev/dxg"].iter().any(|path| std::path::Path::new(path).exists())
}

fn c_text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}

//! Green contexts: streams whose kernels use only some of the SMs.
//!
//! The primary context stays current. Its memory, modules and events serve these streams too.

use std::ptr::null_mut;

use cudarc::driver::result::DriverError;
use cudarc::driver::sys::{self, CUdevResource};

use super::context::{describe, driver_version, has_symbol};
use super::stream::Green;
use super::{Context, Stream};
use crate::backend::run::Fault;

const SMS: sys::CUdevResourceType = sys::CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;

/// A set of SMs. The driver's struct has the same size in CUDA 12 and 13.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Sms(CUdevResource);

impl Sms {
    fn blank() -> Self {
        // SAFETY: all zeros is the record of no resource.
        Self(unsafe { std::mem::zeroed() })
    }

    fn count(&self) -> u32 {
        // SAFETY: only records of SMs are asked for, and any bits make an integer.
        unsafe { self.0.__bindgen_anon_1.sm.smCount }
    }

    /// Splits the SMs into disjoint groups of at least `least` each, if the hardware allows it.
    fn split(&self, groups: u32, least: u32) -> Option<Vec<Self>> {
        let (mut parts, mut made) = (vec![Self::blank(); groups as usize], groups);
        // SAFETY: the driver writes no more records than `made` says there is room for.
        let status = unsafe {
            let parts = parts.as_mut_ptr().cast();
            sys::cuDevSmResourceSplitByCount(parts, &mut made, &self.0, null_mut(), 0, least)
        };
        (status.result().is_ok() && made == groups).then_some(parts)
    }
}

fn unable(error: DriverError) -> Fault {
    Fault::Unable(format!("cannot create a green context: {}", describe(error)))
}

impl Context {
    /// A stream on at least this percentage of the SMs, rounded up as the hardware needs.
    pub fn green_stream(&self, percent: u32) -> Result<Stream, Fault> {
        let whole = self.all_sms()?;
        let wanted = whole.count().saturating_mul(percent).div_ceil(100).max(1);
        // Near 100%, the only group that is large enough is the whole GPU.
        let groups = (wanted < whole.count()).then(|| whole.split(1, wanted)).flatten();
        self.stream_on(groups.and_then(|groups| groups.first().copied()).unwrap_or(whole))
    }

    /// A stream on one of `parts` equal, disjoint groups of SMs. `part` counts from 0. All
    /// processes that ask for the same number of parts get the same groups.
    pub fn partition_stream(&self, part: u32, parts: u32) -> Result<Stream, Fault> {
        let all = self.all_sms()?;
        if parts <= 1 {
            return self.stream_on(all);
        }
        let groups = (1..=all.count() / parts).rev().find_map(|least| all.split(parts, least));
        let sms = groups.and_then(|groups| groups.get(part as usize).copied()).ok_or_else(|| {
            Fault::BadSpec(format!(
                "this GPU's {} SMs cannot be divided into {parts} green contexts; use fewer slots",
                all.count()
            ))
        })?;
        self.stream_on(sms)
    }

    fn all_sms(&self) -> Result<Sms, Fault> {
        // This is the newest of the functions that green contexts need.
        if !has_symbol("cuGreenCtxStreamCreate") {
            return Err(Fault::Unable(format!(
                "green contexts need a driver for CUDA 12.5 or later, and this one is for {}",
                driver_version()
            )));
        }
        let mut sms = Sms::blank();
        // SAFETY: the device is valid, and the driver writes one record.
        let status = unsafe { sys::cuDeviceGetDevResource(self.device(), &mut sms.0, SMS) };
        status.result().map(|()| sms).map_err(unable)
    }

    fn stream_on(&self, mut sms: Sms) -> Result<Stream, Fault> {
        let (mut description, mut handle, mut stream) = (null_mut(), null_mut(), null_mut());
        // SAFETY: the record is the driver's own, and each call writes only its first argument.
        let green = unsafe {
            sys::cuDevResourceGenerateDesc(&mut description, &mut sms.0, 1)
                .result()
                .map_err(unable)?;
            let flags = sys::CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM as u32;
            sys::cuGreenCtxCreate(&mut handle, description, self.device(), flags)
                .result()
                .map_err(unable)?;
            let green = Green { handle, sm_count: sms.count() };
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            sys::cuGreenCtxStreamCreate(&mut stream, handle, flags, 0).result().map_err(unable)?;
            green
        };
        Stream::new(self, stream, Some(green))
    }
}

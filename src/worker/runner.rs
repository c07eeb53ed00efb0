//! The loop of a worker process.

use std::io;

use nix::sys::resource::{Resource, setrlimit};

use super::Channel;
use crate::backend::cuda::CudaDevice;
use crate::backend::host::HostDevice;
use crate::backend::opencl;
use crate::backend::run::{Device, Fault, Runner};
use crate::process::suspension;
use crate::protocol::child::{FromWorker, RunRequest, Setup};
use crate::spec::BackendKind;

/// Opens the device that the spec needs, and answers requests until the socket closes.
pub fn serve() -> io::Result<()> {
    let mut channel = Channel::of_stdin()?;
    let Some(setup) = channel.receive::<Setup>()? else { return Ok(()) };
    suspension::watch();
    // Crashes are expected here, and each would leave a core file as large as the buffers.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    match setup.spec.backend {
        BackendKind::C | BackendKind::Cpp | BackendKind::NvccHost => {
            serve_on(Ok(HostDevice::new(&setup)), setup, channel)
        }
        BackendKind::Cuda => serve_on(CudaDevice::open(&setup), setup, channel),
        BackendKind::OpenCl => serve_on(opencl::open(&setup), setup, channel),
        BackendKind::Command => {
            channel.send(&FromWorker::Unable("a command has no kernel to run".into()))
        }
    }
}

fn serve_on<D: Device>(
    device: Result<D, Fault>,
    setup: Setup,
    mut channel: Channel,
) -> io::Result<()> {
    let mut runner = match device.and_then(|device| Runner::new(device, setup)) {
        Ok(runner) => runner,
        Err(Fault::BadSpec(why)) => return channel.send(&FromWorker::BadSpec(why)),
        Err(fault) => return channel.send(&FromWorker::Unable(fault.to_string())),
    };
    channel.send(&FromWorker::Ready(runner.facts().clone()))?;
    while let Some(request) = channel.receive::<RunRequest>()? {
        // A broken socket shows again when the answer is sent.
        let answer = runner.run(&request, &mut |notice| drop(channel.send(&notice)));
        channel.send(&answer)?;
        if matches!(answer, FromWorker::Unable(_) | FromWorker::Measured { poisoned: true, .. }) {
            break;
        }
    }
    // The system frees it all at exit: sooner, and without calling into a spoilt context.
    std::mem::forget(runner);
    Ok(())
}

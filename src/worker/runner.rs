//! The loop of a worker process.

use std::io;

use nix::sys::resource::{Resource, setrlimit};

use super::Channel;
use crate::backend;
use crate::backend::run::Fault;
use crate::process::suspension;
use crate::protocol::child::{FromWorker, RunRequest, Setup};

/// Opens the device that the spec needs, and answers requests until the socket closes.
pub fn serve() -> io::Result<()> {
    let mut channel = Channel::of_stdin()?;
    let Some(setup) = channel.receive::<Setup>()? else { return Ok(()) };
    suspension::watch();
    // Crashes are expected here, and each would leave a core file as large as the buffers.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let mut runner = match backend::of(setup.spec.backend).open(setup) {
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

//! Runs a trial in a process of its own, so that a kernel's static variables, OpenMP settings,
//! threads and signal handlers end with it.

use std::fs::File;
use std::io::{Read, Seek, Write};

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::Signal;
use nix::unistd::{ForkResult, Pid, fork};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backend::run::Fault;

/// Runs `work` in a forked child. If the child crashes or exits, this process ends in the same way,
/// so that the agent sees the cause.
pub fn in_child<T: Serialize + DeserializeOwned>(
    work: impl FnOnce() -> Result<T, Fault>,
) -> Result<T, Fault> {
    let unable = |error: Errno| Fault::OutOfMemory(format!("cannot start a process: {error}"));
    let mut result = File::from(memfd_create(c"result", MFdFlags::MFD_CLOEXEC).map_err(unable)?);
    // SAFETY: a worker for host kernels has one thread, so the child may do anything.
    let ForkResult::Parent { child } = unsafe { fork() }.map_err(unable)? else {
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        let _ = result.write_all(&postcard::to_stdvec(&work()).unwrap_or_default());
        // SAFETY: plain calls. Exit handlers are skipped, since the kernel's threads may still run.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(0)
        }
    };
    let status = wait_for(child);
    let mut bytes = Vec::new();
    let _ = result.rewind().and_then(|()| result.read_to_end(&mut bytes));
    postcard::from_bytes(&bytes).unwrap_or_else(|_| end_like(status))
}

fn wait_for(child: Pid) -> i32 {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer. nix's wrapper loses real-time signals.
    while unsafe { libc::waitpid(child.as_raw(), &raw mut status, 0) } < 0
        && Errno::last() == Errno::EINTR
    {}
    status
}

fn end_like(status: i32) -> ! {
    // SAFETY: plain calls on integers.
    unsafe {
        if libc::WIFSIGNALED(status) {
            libc::signal(libc::WTERMSIG(status), libc::SIG_DFL);
            libc::raise(libc::WTERMSIG(status));
        }
        libc::_exit(libc::WEXITSTATUS(status))
    }
}

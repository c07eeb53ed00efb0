//! Notices that this process was stopped and has been continued, as by `scontrol suspend`.

use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

static IS_BLOCKED: AtomicBool = AtomicBool::new(false);
static HAS_RESUMED: AtomicBool = AtomicBool::new(false);

/// Call it before any thread starts. SIGCONT is blocked, so that it interrupts no sleep.
pub fn watch() {
    let is_blocked = SigSet::from(Signal::SIGCONT).thread_block().is_ok();
    IS_BLOCKED.store(is_blocked, Ordering::Relaxed);
}

/// For a process that starts users' programs, which would inherit a blocked signal.
pub fn watch_with_handler() {
    extern "C" fn note(_: libc::c_int) {
        HAS_RESUMED.store(true, Ordering::Relaxed);
    }
    let action = SigAction::new(SigHandler::Handler(note), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler only stores to an atomic.
    let _ = unsafe { sigaction(Signal::SIGCONT, &action) };
}

/// Whether the process has been continued since the last call.
pub fn has_resumed() -> bool {
    if !IS_BLOCKED.load(Ordering::Relaxed) {
        return HAS_RESUMED.swap(false, Ordering::Relaxed);
    }
    let (set, no_wait) = (SigSet::from(Signal::SIGCONT), libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both pointers are to live values, and the details of the signal are not asked for.
    unsafe { libc::sigtimedwait(set.as_ref(), ptr::null_mut(), &no_wait) == libc::SIGCONT }
}

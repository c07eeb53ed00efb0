//! Prints on a thread of its own, so that a blocked terminal or pipe holds up no other.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{OnceLock, mpsc};
use std::thread;

/// Lines that may be left out are, once this much waits.
const MOST_WAITING_BYTES: usize = 16 << 20;
/// What a waiting line costs beside its text.
const OVERHEAD_BYTES: usize = 128;

type Job = Box<dyn FnOnce() + Send>;

static QUEUE: OnceLock<mpsc::Sender<Job>> = OnceLock::new();
static WAITING_BYTES: AtomicUsize = AtomicUsize::new(0);
static LEFT_OUT: AtomicUsize = AtomicUsize::new(0);

/// Until this is called, each job is done at once by its caller.
pub fn start() {
    let (queue, jobs) = mpsc::channel::<Job>();
    let printer = thread::Builder::new().name("printer".into());
    if printer.spawn(move || jobs.into_iter().for_each(|job| job())).is_ok() {
        let _ = QUEUE.set(queue);
    }
}

/// Jobs are done in order.
pub fn push(job: impl FnOnce() + Send + 'static) {
    match QUEUE.get() {
        Some(queue) => drop(queue.send(Box::new(job))),
        None => job(),
    }
}

/// For text of which there can be any amount.
pub fn push_or_leave_out(text: String, print: fn(&str)) {
    if WAITING_BYTES.load(Ordering::Relaxed) > MOST_WAITING_BYTES {
        LEFT_OUT.fetch_add(text.lines().count(), Ordering::Relaxed);
        return;
    }
    let bytes = text.len() + OVERHEAD_BYTES;
    WAITING_BYTES.fetch_add(bytes, Ordering::Relaxed);
    push(move || {
        print(&text);
        if WAITING_BYTES.fetch_sub(bytes, Ordering::Relaxed) == bytes
            && let count @ 1.. = LEFT_OUT.swap(0, Ordering::Relaxed)
        {
            print(&format!("{count} lines were left out, because stderr was blocked\n"));
        }
    });
}

/// Waits until all that was pushed is done.
pub fn flush() {
    let (done, wait) = mpsc::channel::<()>();
    push(move || drop(done));
    let _ = wait.recv();
}

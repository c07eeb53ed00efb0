//! Prints on a separate thread, so that a blocked terminal or pipe blocks no other thread.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{OnceLock, mpsc};
use std::thread;

/// Once this much text is queued, `push_or_leave_out` drops lines.
const MOST_WAITING_BYTES: usize = 16 << 20;
/// The memory that a queued line takes in addition to its text.
const OVERHEAD_BYTES: usize = 128;

type Job = Box<dyn FnOnce() + Send>;

static QUEUE: OnceLock<mpsc::Sender<Job>> = OnceLock::new();
static WAITING_BYTES: AtomicUsize = AtomicUsize::new(0);
static LEFT_OUT: AtomicUsize = AtomicUsize::new(0);

/// Starts the printing thread. Until then, `push` runs each job at once.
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

/// Queues the text, or drops it if the queue is full. For logs of unlimited size.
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

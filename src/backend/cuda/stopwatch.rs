//! Times launches without including the host's delays.
//!
//! A one-thread kernel, the gate, blocks the stream while the events and the launches are queued
//! behind it. They then run back to back, however long the host took to queue them. The gate has a
//! timeout, so a launch that waits for the GPU cannot deadlock.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE;

use super::memory::SharedWords;
use super::{Context, Function, Memory, Module, Stream};
use crate::backend::run::Fault;
use crate::spec::CacheState;

/// Longer than the time slice of a compiler that has preempted the worker.
const GATE_TIMEOUT: Duration = Duration::from_millis(20);
/// Shorter, because a waiting gate takes time from the GPU's other users.
const SHARED_GATE_TIMEOUT: Duration = Duration::from_micros(300);
/// If this many gates in a row time out, the launch itself must be waiting for the GPU.
const TRIES: usize = 4;
/// A launch longer than this, in ms, is not repeated when the gate times out.
const LONG_LAUNCH: f64 = 100.0;
/// A GPU that has been idle this long may have lowered its clocks...
const IDLE: Duration = Duration::from_millis(500);
/// ...and is kept busy this long before it is timed.
const CLOCK_WARM_UP: Duration = Duration::from_millis(10);
/// A kernel shorter than this, in ms, gets one more warm-up, because verification changes the
/// cache.
const SHORT_LAUNCH: f64 = 1.0;

pub(super) struct Stopwatch {
    gate: Function,
    /// The last ticket that the host released, and the last ticket whose gate timed out.
    tickets: SharedWords<2>,
    ticket: u64,
    has_neighbours: bool,
    /// Written over to clear the L2 cache.
    scratch: Option<Memory>,
    last_used: Instant,
    gate_fails: bool,
    needs_warming: bool,
}

impl Stopwatch {
    pub fn new(
        context: &Context,
        kernels: &Module,
        cache: CacheState,
        has_neighbours: bool,
    ) -> Result<Self, Fault> {
        // Twice its size, because a cache need not evict its oldest lines first.
        let scratch_bytes = 2 * context.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE) as usize;
        let scratch = (cache == CacheState::Cold).then(|| context.allocate(scratch_bytes));
        Ok(Self {
            gate: kernels.function("gate")?,
            tickets: SharedWords::new(context)?,
            ticket: 0,
            has_neighbours,
            scratch: scratch.transpose()?,
            last_used: Instant::now(),
            gate_fails: false,
            needs_warming: false,
        })
    }

    /// Times a kernel's first launch. That has no gate, because it may have to wait for the GPU,
    /// as when the kernel needs more local memory than any before.
    pub fn time_first(
        &mut self,
        stream: &Stream,
        queue: &dyn Fn() -> Result<(), Fault>,
    ) -> Result<f64, Fault> {
        if !self.has_neighbours && self.last_used.elapsed() > IDLE {
            self.close_gate(stream, CLOCK_WARM_UP)?;
        }
        let ms = stream.time(queue)?;
        self.last_used = Instant::now();
        self.gate_fails = false;
        self.needs_warming = ms < SHORT_LAUNCH;
        Ok(ms)
    }

    /// Whether the gate kept timing out, so that this kernel's times may include the host's delays.
    pub fn gate_fails(&self) -> bool {
        self.gate_fails
    }

    /// Returns the time in ms of the work that `queue` submits, which must have run before.
    /// `restore` submits the copies that come before each launch, and is not timed.
    pub fn time(
        &mut self,
        stream: &Stream,
        restore: &dyn Fn() -> Result<(), Fault>,
        queue: &dyn Fn() -> Result<(), Fault>,
    ) -> Result<f64, Fault> {
        if std::mem::take(&mut self.needs_warming) {
            restore()?;
            queue()?;
        }
        let timeout = if self.has_neighbours { SHARED_GATE_TIMEOUT } else { GATE_TIMEOUT };
        for _ in 0..if self.gate_fails { 0 } else { TRIES } {
            restore()?;
            self.clear_cache(stream)?;
            self.close_gate(stream, timeout)?;
            let queued = stream.between_events(queue);
            let [opened, timed_out] = self.tickets.words();
            opened.store(self.ticket, Ordering::SeqCst);
            let ms = queued.and_then(|()| stream.elapsed())?;
            self.last_used = Instant::now();
            if timed_out.load(Ordering::SeqCst) != self.ticket || ms > LONG_LAUNCH {
                return Ok(ms);
            }
        }
        self.gate_fails = true;
        restore()?;
        self.clear_cache(stream)?;
        stream.time(queue)
    }

    fn clear_cache(&self, stream: &Stream) -> Result<(), Fault> {
        self.scratch.iter().try_for_each(|scratch| stream.set(scratch.all(), &[0]).map(drop))
    }

    fn close_gate(&mut self, stream: &Stream, timeout: Duration) -> Result<(), Fault> {
        self.ticket += 1;
        let words = [self.tickets.address(), self.ticket, timeout.as_nanos() as u64];
        let [tickets, ticket, timeout] = words.map(u64::to_le_bytes);
        stream.launch(&self.gate, [1; 3], [1; 3], 0, &[&tickets, &ticket, &timeout])
    }
}

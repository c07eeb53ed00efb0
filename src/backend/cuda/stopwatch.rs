//! Times launches so that the host's delays stay out of the number.
//!
//! A one-thread kernel, the gate, holds the stream while the events and the launches are queued
//! behind it. They then run back to back, however long the host took to queue them. The gate
//! opens by itself in the end, so a launch that waits for the GPU cannot deadlock.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE;

use super::memory::SharedWords;
use super::{Context, Function, Memory, Module, Stream};
use crate::backend::run::Fault;
use crate::spec::CacheState;

/// Outlasts the turn of a compiler that has taken the worker's core.
const PATIENCE: Duration = Duration::from_millis(20);
/// A closed gate takes time from the GPU's other users.
const PATIENCE_WITH_NEIGHBOURS: Duration = Duration::from_micros(300);
/// After so many gates in a row have given up, launches must be blocking.
const TRIES: usize = 4;
/// A launch this long, in ms, is not worth repeating for a delay of the host.
const LONG_LAUNCH: f64 = 100.0;
/// A GPU that has been idle this long may have lowered its clocks...
const IDLE: Duration = Duration::from_millis(500);
/// ...and is kept busy this long before it is timed.
const WAKING: Duration = Duration::from_millis(10);
/// Below this time, in ms, it shows whether the cache holds what verifying left or a launch.
const SHORT_LAUNCH: f64 = 1.0;

pub(super) struct Stopwatch {
    gate: Function,
    /// The last ticket that the host let through, and the last on which a gate gave up.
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
            self.close_gate(stream, WAKING)?;
        }
        let ms = stream.time(queue)?;
        self.last_used = Instant::now();
        self.gate_fails = false;
        self.needs_warming = ms < SHORT_LAUNCH;
        Ok(ms)
    }

    /// Whether this kernel's times may hold the host's delays after all.
    pub fn gate_fails(&self) -> bool {
        self.gate_fails
    }

    /// Gives the time in ms of what `queue` queues, which has run at least once before. `restore`
    /// queues what must come before each launch, and is not timed.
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
        let patience = if self.has_neighbours { PATIENCE_WITH_NEIGHBOURS } else { PATIENCE };
        for _ in 0..if self.gate_fails { 0 } else { TRIES } {
            restore()?;
            self.clear_cache(stream)?;
            self.close_gate(stream, patience)?;
            let queued = stream.between_events(queue);
            let [opened, given_up] = self.tickets.words();
            opened.store(self.ticket, Ordering::SeqCst);
            let ms = queued.and_then(|()| stream.elapsed())?;
            self.last_used = Instant::now();
            if given_up.load(Ordering::SeqCst) != self.ticket || ms > LONG_LAUNCH {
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

    fn close_gate(&mut self, stream: &Stream, patience: Duration) -> Result<(), Fault> {
        self.ticket += 1;
        let words = [self.tickets.address(), self.ticket, patience.as_nanos() as u64];
        let [tickets, ticket, patience] = words.map(u64::to_le_bytes);
        stream.launch(&self.gate, [1; 3], [1; 3], 0, &[&tickets, &ticket, &patience])
    }
}

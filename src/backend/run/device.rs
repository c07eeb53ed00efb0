//! What a back end provides for trials to run on it.

use super::Comparison;
use crate::backend::build::Artifact;
use crate::protocol::child::DeviceFacts;
use crate::spec::{ElementType, Fill, LaunchPlan, Tolerance};
use crate::task::Measurement;

/// Why something could not be done on a device, sorted by who is to blame.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Fault {
    /// This configuration cannot be loaded or launched, and the device is unharmed.
    #[error("{0}")]
    Launch(String),
    /// The kernel faulted, and the worker must be replaced.
    #[error("{0}")]
    Crash(String),
    /// Freeing buffers that are only kept for later may cure it.
    #[error("{0}")]
    OutOfMemory(String),
    /// No configuration can be judged as the spec is written.
    #[error("{0}")]
    BadSpec(String),
    /// The device cannot be used, whatever the configuration.
    #[error("{0}")]
    Unable(String),
}

/// A loaded program with all that it is launched with.
pub struct Call<'a, D: Device + ?Sized> {
    pub program: &'a D::Program,
    pub plan: &'a LaunchPlan,
    /// One for each of the plan's arguments: none for scalars and for `Memory::Local`.
    pub buffers: &'a [Option<&'a D::Buffer>],
}

/// Why a call is launched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// For its output, and as a warm-up. The time may be rough.
    First,
    Sample,
}

/// A processor or GPU, opened for one worker. Operations take effect in the order of the calls.
///
/// The methods with a default are optional: faster ways, and extra readings.
pub trait Device {
    /// Freed when dropped, which happens before the device is.
    type Buffer;
    /// A loaded binary. Unloaded when dropped.
    type Program;

    fn facts(&self) -> DeviceFacts;

    /// The GPU's name to NVML, where the device knows it.
    fn uuid(&self) -> Option<String> {
        None
    }

    /// How many bytes of buffers may be kept for later trials.
    fn spare_bytes(&self) -> u64;

    /// `bytes` may be 0.
    fn allocate(&mut self, bytes: usize) -> Result<Self::Buffer, Fault>;

    /// `offset` is in bytes, and `bytes` is never empty.
    fn write(&mut self, to: &mut Self::Buffer, offset: usize, bytes: &[u8]) -> Result<(), Fault>;

    fn read(&mut self, from: &Self::Buffer, offset: usize, bytes: &mut [u8]) -> Result<(), Fault>;

    /// Copies all of a buffer to another of the same size, which is never 0.
    fn copy(&mut self, from: &Self::Buffer, to: &mut Self::Buffer) -> Result<(), Fault>;

    /// Fills a buffer in place with just what the host would write, or answers false.
    fn fill(&mut self, _to: &mut Self::Buffer, _: ElementType, _: &Fill) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Compares two buffers in place just as the host would, or answers none.
    fn compare(
        &mut self,
        _got: &Self::Buffer,
        _expected: &Self::Buffer,
        _: ElementType,
        _: Tolerance,
    ) -> Result<Option<Comparison>, Fault> {
        Ok(None)
    }

    /// Waits for queued fills and copies, so that their time is not taken for the kernel's.
    fn settle(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn load(&mut self, artifact: &Artifact) -> Result<Self::Program, Fault>;

    /// Checks and sets the arguments. It comes once before a call's launches, after the buffers
    /// have been restored.
    fn bind(&mut self, call: &Call<Self>) -> Result<(), Fault>;

    /// Runs the call's kernels in order, waits for them, and gives their time in ms.
    fn launch(&mut self, call: &Call<Self>, purpose: Purpose) -> Result<f64, Fault>;

    /// Launches a call several times with as little between the launches as can be, and waits.
    fn repeat(&mut self, call: &Call<Self>, times: u32) -> Result<(), Fault> {
        (0..times).try_for_each(|_| self.launch(call, Purpose::First).map(drop))
    }

    /// Whether a kernel has written just outside a buffer.
    fn is_overrun(&mut self, _: &Self::Buffer) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Adds readings and doubts to the measurement of the call that has just been sampled.
    fn observe(&mut self, _call: &Call<Self>, _: &mut Measurement) -> Result<(), Fault> {
        Ok(())
    }
}

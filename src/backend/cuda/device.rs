//! A CUDA GPU as a worker's device.

use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::result;
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
use cudarc::driver::sys::CUfunction_attribute::{
    CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    CU_FUNC_ATTRIBUTE_NUM_REGS, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
};
use smallvec::SmallVec;

use super::kernels::{self, BufferKernels};
use super::stopwatch::Stopwatch;
use super::{Context, Function, Memory, Region, Stream, signature};
use crate::backend::build::Artifact;
use crate::backend::request::{SM_PERCENTAGE, Setup};
use crate::backend::run::{Call, Comparison, Device, Fault, Purpose, Restore, Uniform};
use crate::gpu::mps;
use crate::protocol::child::DeviceFacts;
use crate::spec::{
    self, ArgumentData, ElementType, Fill, KernelLaunch, LaunchPlan, Spec, Tolerance,
};
use crate::task::Measurement;

/// Unused bytes after each buffer, so that a kernel without a bounds check damages no other buffer.
const PADDING_BYTES: usize = 64 << 10;
/// The start of the padding. If it changes, a kernel has written past the buffer.
const MARGIN: [u8; 256] = [0xa5; 256];

pub struct Buffer {
    data: Region,
    margin: Region,
    /// The device address, in the form that is passed to a kernel.
    address: [u8; 8],
    _memory: Memory,
}

pub struct Program {
    /// With their names in the binary.
    kernels: Vec<(String, Function)>,
    symbols: Vec<Region>,
}

pub struct CudaDevice {
    spec: Arc<Spec>,
    uuid: Option<String>,
    streams: Streams,
    kernels: BufferKernels,
    stopwatch: Stopwatch,
    spare_bytes: u64,
    context: Context,
}

struct Streams {
    /// One for each value of `cuda_sm_percentage`.
    shares: Vec<(u32, Stream)>,
    /// On all of the worker's SMs.
    main: Stream,
}

impl Streams {
    fn open(context: &Context, setup: &Setup) -> Result<Self, Fault> {
        let parameter = setup.spec.parameters.iter().find(|it| it.name == SM_PERCENTAGE);
        let percentages = parameter.iter().flat_map(|parameter| &parameter.values);
        if (parameter.is_some() || setup.partition.is_some()) && has_thread_percentage(context) {
            return Err(Fault::BadSpec(format!(
                "green contexts (`{SM_PERCENTAGE}`, --partition) cannot be used under an MPS \
                 thread percentage (--mps-share, CUDA_MPS_ACTIVE_THREAD_PERCENTAGE): kernels may \
                 then spread beyond the SMs that they are granted; use one or the other"
            )));
        }
        let main = match setup.partition {
            Some((part, parts)) => context.partition_stream(part, parts)?,
            None => context.stream()?,
        };
        let percentages = percentages.filter_map(|value| Some(value.as_f64()? as u32));
        let shares = percentages.map(|percent| Ok((percent, context.green_stream(percent)?)));
        Ok(Self { shares: shares.collect::<Result<_, Fault>>()?, main })
    }

    fn of(&self, plan: &LaunchPlan) -> &Stream {
        let share = self.shares.iter().find(|(percent, _)| Some(*percent) == plan.sm_percentage);
        share.map_or(&self.main, |(_, stream)| stream)
    }
}

fn has_thread_percentage(context: &Context) -> bool {
    let percentage = std::env::var(mps::THREAD_PERCENTAGE).unwrap_or_default();
    context.under_mps() && percentage.trim().parse::<f64>().is_ok_and(|percent| percent < 100.0)
}

impl CudaDevice {
    pub fn open(setup: &Setup) -> Result<Self, Fault> {
        let context = Context::open(setup.uuid.as_deref())?;
        let module = kernels::load(&context)?;
        let cache = setup.spec.measuring.cache;
        let free_bytes = result::mem_get_info().map_or(0, |(free, _)| free as u64);
        let own_uuid = || context.uuid().ok().map(|uuid| format!("GPU-{uuid}"));
        Ok(Self {
            spec: Arc::clone(&setup.spec),
            uuid: setup.uuid.clone().or_else(own_uuid),
            streams: Streams::open(&context, setup)?,
            kernels: BufferKernels::new(&context, &module)?,
            stopwatch: Stopwatch::new(&context, &module, cache, setup.has_neighbours)?,
            spare_bytes: if setup.has_neighbours { 0 } else { free_bytes / 4 },
            context,
        })
    }

    /// The driver would refuse these too, but without saying why.
    fn check_resources(&self, function: &Function, launch: &KernelLaunch) -> Result<(), Fault> {
        let KernelLaunch { grid, block, shared_bytes, .. } = *launch;
        let threads = block.iter().fold(1_u64, |all, &side| all.saturating_mul(side.into()));
        let most_threads = function.attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
        let shared = shared_bytes_of(function, launch);
        let most_shared =
            self.context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
        let why = if threads > most_threads.into() {
            format!(
                "a block has {threads} threads, and this kernel, with {} registers a thread, can \
                 have {most_threads}",
                function.attribute(CU_FUNC_ATTRIBUTE_NUM_REGS)
            )
        } else if shared > most_shared.into() {
            format!("a block needs {shared} bytes of shared memory, and this GPU has {most_shared}")
        } else if threads == 0 || block[2] > 64 {
            format!(
                "the block is {block:?}; CUDA needs at least 1 on each axis, and at most 64 on z"
            )
        } else if grid.contains(&0) || grid[1].max(grid[2]) > u16::MAX.into() {
            format!(
                "the grid is {grid:?}; CUDA needs at least 1 on each axis, and at most 65535 on y and z"
            )
        } else {
            return function.allow_shared_bytes(shared_bytes);
        };
        Err(Fault::Launch(why))
    }

    fn copy_constants(&self, call: &Call<Self>) -> Result<(), Fault> {
        let mut has_copied = false;
        for (argument, buffer) in call.plan.arguments.iter().zip(call.buffers) {
            if let ArgumentData::Buffer { memory: spec::Memory::Constant { symbol }, .. } =
                argument.data
                && let (Some(buffer), Some(&symbol)) = (buffer, call.program.symbols.get(symbol))
            {
                if buffer.data.bytes > symbol.bytes {
                    return Err(Fault::Launch(format!(
                        "`{}` has {} bytes, and its __constant__ variable holds {}",
                        argument.name, buffer.data.bytes, symbol.bytes
                    )));
                }
                self.streams.main.copy(buffer.data, symbol)?;
                has_copied = true;
            }
        }
        if has_copied { self.streams.main.wait() } else { Ok(()) }
    }
}

fn shared_bytes_of(function: &Function, launch: &KernelLaunch) -> u64 {
    u64::from(function.attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES))
        + u64::from(launch.shared_bytes)
}

fn launches_of<'a>(
    call: &Call<'a, CudaDevice>,
) -> impl Iterator<Item = (&'a Function, &'a KernelLaunch)> {
    call.program.kernels.iter().map(|(_, function)| function).zip(&call.plan.launches)
}

fn queue_restores(stream: &Stream, call: &Call<CudaDevice>) -> Result<(), Fault> {
    call.restores.iter().try_for_each(|Restore { from, to, bytes }| {
        let part = |buffer: &Buffer| buffer.data.part(bytes.start, bytes.len());
        stream.copy(part(from), part(to))
    })
}

fn queue(stream: &Stream, call: &Call<CudaDevice>) -> Result<(), Fault> {
    launches_of(call).try_for_each(|(function, launch)| {
        let bytes = |&position: &usize| match &call.plan.arguments.get(position)?.data {
            ArgumentData::Scalar(bytes) => Some(bytes.as_slice()),
            ArgumentData::Buffer { .. } => Some(&(*call.buffers.get(position)?)?.address[..]),
        };
        let arguments: SmallVec<[_; 16]> = launch.passed.iter().filter_map(bytes).collect();
        stream.launch(function, launch.grid, launch.block, launch.shared_bytes, &arguments)
    })
}

impl Device for CudaDevice {
    type Buffer = Buffer;
    type Program = Program;

    fn facts(&self) -> DeviceFacts {
        let Streams { shares, main } = &self.streams;
        DeviceFacts {
            sm_count: Some(main.sm_count()),
            sm_grants: shares.iter().map(|(percent, it)| (*percent, it.sm_count())).collect(),
            under_mps: self.context.under_mps(),
        }
    }

    fn uuid(&self) -> Option<String> {
        self.uuid.clone()
    }

    fn spare_bytes(&self) -> u64 {
        self.spare_bytes
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer, Fault> {
        let memory = self.context.allocate(bytes.saturating_add(PADDING_BYTES))?;
        let (data, margin) = (memory.all().part(0, bytes), memory.all().part(bytes, MARGIN.len()));
        self.streams.main.set(margin, &MARGIN)?;
        Ok(Buffer { data, margin, address: memory.address().to_le_bytes(), _memory: memory })
    }

    fn write(&mut self, to: &mut Buffer, offset: usize, bytes: &[u8]) -> Result<(), Fault> {
        self.streams.main.write(to.data.part(offset, bytes.len()), bytes)
    }

    fn read(&mut self, from: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<(), Fault> {
        self.streams.main.read(from.data.part(offset, bytes.len()), bytes)
    }

    fn copy(&mut self, from: &Buffer, to: &mut Buffer) -> Result<(), Fault> {
        self.streams.main.copy(from.data, to.data)
    }

    fn fill(&mut self, to: &mut Buffer, element: ElementType, fill: &Fill) -> Result<bool, Fault> {
        match *fill {
            Fill::Constant(ref pattern) => self.streams.main.set(to.data, pattern),
            Fill::Uniform { low, high, seed } => {
                let uniform = Uniform::new(element, low, high, seed);
                self.kernels.fill(&self.streams.main, to.data, element, uniform).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    fn compare(
        &mut self,
        got: &Buffer,
        expected: &Buffer,
        element: ElementType,
        tolerance: Tolerance,
    ) -> Result<Option<Comparison>, Fault> {
        let regions = (got.data, expected.data);
        self.kernels.compare(&self.streams.main, regions, element, tolerance).map(Some)
    }

    fn changed_bytes(
        &mut self,
        buffer: &Buffer,
        original: &Buffer,
        _: usize,
    ) -> Result<Range<usize>, Fault> {
        self.kernels.changed_bytes(&self.streams.main, (buffer.data, original.data))
    }

    /// `__device__` variables are in the sections `.nv.global` and `.nv.global.init`.
    fn keeps_state(&self, artifact: &Artifact) -> bool {
        let file = elf::ElfBytes::<elf::endian::AnyEndian>::minimal_parse(&artifact.image);
        file.ok().is_none_or(|file| {
            let has = |name| !matches!(file.section_header_by_name(name), Ok(None));
            has(".nv.global") || has(".nv.global.init")
        })
    }

    fn settle(&mut self) -> Result<(), Fault> {
        self.streams.main.wait()
    }

    fn load(&mut self, artifact: &Artifact) -> Result<Program, Fault> {
        let module = self.context.load(&artifact.image)?;
        let kernels =
            artifact.kernels.iter().map(|name| Ok((name.clone(), module.function(name)?)));
        let symbols = artifact.symbols.iter().map(|name| module.variable(name));
        Ok(Program {
            kernels: kernels.collect::<Result<_, Fault>>()?,
            symbols: symbols.collect::<Result<_, _>>()?,
        })
    }

    fn bind(&mut self, call: &Call<Self>) -> Result<(), Fault> {
        for ((name, function), launch) in call.program.kernels.iter().zip(&call.plan.launches) {
            if let Some(parameter_bytes) = &function.parameter_bytes {
                let passed = launch.passed.iter().filter_map(|&at| call.plan.arguments.get(at));
                let passed: Vec<_> = passed.collect();
                signature::check(name, parameter_bytes, &passed, &self.spec.sources)?;
            }
            self.check_resources(function, launch)?;
        }
        self.copy_constants(call)
    }

    fn launch(&mut self, call: &Call<Self>, purpose: Purpose) -> Result<f64, Fault> {
        let stream = self.streams.of(call.plan);
        match purpose {
            Purpose::First => self.stopwatch.time_first(stream, &|| queue(stream, call)),
            Purpose::Sample => {
                self.stopwatch
                    .time(stream, &|| queue_restores(stream, call), &|| queue(stream, call))
            }
        }
    }

    fn repeat(&mut self, call: &Call<Self>, times: u32) -> Result<(), Fault> {
        let stream = self.streams.of(call.plan);
        (0..times)
            .try_for_each(|_| queue_restores(stream, call).and_then(|()| queue(stream, call)))?;
        stream.wait()
    }

    fn is_overrun(&mut self, buffer: &Buffer) -> Result<bool, Fault> {
        let mut margin = [0; MARGIN.len()];
        self.streams.main.read(buffer.margin, &mut margin)?;
        Ok(margin != MARGIN)
    }

    fn observe(&mut self, call: &Call<Self>, measurement: &mut Measurement) -> Result<(), Fault> {
        for (function, launch) in launches_of(call) {
            for (name, value) in [
                ("registers", function.attribute(CU_FUNC_ATTRIBUTE_NUM_REGS).into()),
                ("local_bytes", function.attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES).into()),
                ("shared_bytes", shared_bytes_of(function, launch) as f64),
            ] {
                let greatest = measurement.readings.entry(name.into()).or_default();
                *greatest = greatest.max(value);
            }
        }
        if self.stopwatch.gate_fails() {
            measurement.doubts.push("launch_delay".into());
        }
        Ok(())
    }
}

//! Reads power, energy, clocks and temperature through NVML while a kernel runs.

use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::Fault;
use crate::spec::Observer;
use crate::task::Readings;

/// Clocks and the sensors' own averages take this long to follow a new load.
const SETTLING: Duration = Duration::from_millis(250);
/// The energy counter updates about ten times a second, so a window must span many updates.
const WINDOW: Duration = Duration::from_millis(1000);
const POLL: Duration = Duration::from_millis(2);
/// How long the launches between two waits should take, in ms.
const BATCH: f64 = 20.0;
const MOST_IN_BATCH: f64 = 512.0;

/// Launches the kernel this number of times, and waits for it.
pub type KeepBusy<'a> = &'a mut dyn FnMut(u32) -> Result<(), Fault>;

pub struct Observers {
    nvml: Nvml,
    uuid: String,
    wanted: Vec<Observer>,
}

fn needs_power(observer: &&Observer) -> bool {
    matches!(observer, Observer::Power | Observer::Energy)
}

impl Observers {
    /// None if no reading is wanted.
    pub fn new(
        wanted: &[Observer],
        uuid: Option<&str>,
        is_shared: bool,
    ) -> Result<Option<Self>, Fault> {
        let Some(first) = wanted.first().copied().map(Observer::name) else { return Ok(None) };
        let Some(uuid) = uuid else {
            return Err(Fault::BadSpec(format!(
                "`{first}` is read from an NVIDIA GPU, and this kernel runs on none; \
                 take it out of the metrics and the objective"
            )));
        };
        if let Some(&observer) = wanted.iter().find(needs_power)
            && (is_shared || uuid.starts_with("MIG-"))
        {
            return Err(Fault::BadSpec(format!(
                "`{}` cannot be measured on a shared GPU: NVML has one meter for the whole card, \
                 which counts the neighbours' work too; use whole GPUs, without --mps-share, \
                 --jobs-per-gpu, --partition or MIG",
                observer.name()
            )));
        }
        let nvml = Nvml::init().map_err(|error| {
            Fault::Unable(format!(
                "`{first}` needs NVML, and the driver's libnvidia-ml.so.1 cannot be used: {error}"
            ))
        })?;
        let observers = Self { nvml, uuid: uuid.into(), wanted: wanted.to_vec() };
        observers.gpu().map_err(|error| observers.unable(&error))?;
        Ok(Some(observers))
    }

    /// Keeps the GPU busy with a kernel of about `ms` for as long as the sensors need.
    pub fn read(&self, ms: f64, keep_busy: KeepBusy) -> Result<Readings, Fault> {
        let batch = (BATCH / ms).clamp(1.0, MOST_IN_BATCH) as u32;
        thread::scope(|scope| {
            let sensors = thread::Builder::new().spawn_scoped(scope, || self.read_sensors());
            let sensors = sensors.map_err(|error| self.unable(&error))?;
            let (start, mut launches) = (Instant::now(), 0.0);
            while launches == 0.0 || !sensors.is_finished() {
                keep_busy(batch)?;
                launches += f64::from(batch);
            }
            let seconds_each = start.elapsed().as_secs_f64() / launches;
            let readings = sensors.join().unwrap_or(Err(NvmlError::Unknown));
            let mut readings = readings.map_err(|error| self.unable(&error))?;
            if let Some(watts) = readings.get(Observer::Power.name()) {
                readings.insert(Observer::Energy.name().into(), watts * seconds_each);
            }
            Ok(readings)
        })
    }

    /// NVML numbers all of a node's GPUs, whatever CUDA may see, so only the UUID finds ours.
    fn gpu(&self) -> Result<Device<'_>, NvmlError> {
        self.nvml.device_by_uuid(self.uuid.as_str())
    }

    fn unable(&self, error: &dyn std::error::Error) -> Fault {
        Fault::Unable(format!("NVML cannot read the sensors of {}: {error}", self.uuid))
    }

    fn read_sensors(&self) -> Result<Readings, NvmlError> {
        let gpu = self.gpu()?;
        let mut readings = Readings::new();
        thread::sleep(SETTLING);
        if self.wanted.iter().any(|observer| needs_power(&observer)) {
            readings.insert(Observer::Power.name().into(), mean_power(&gpu)?);
        }
        for &observer in &self.wanted {
            let value = match observer {
                Observer::Power | Observer::Energy => continue,
                Observer::CoreClock => gpu.clock_info(Clock::SM)?,
                Observer::MemoryClock => gpu.clock_info(Clock::Memory)?,
                Observer::Temperature => gpu.temperature(TemperatureSensor::Gpu)?,
            };
            readings.insert(observer.name().into(), value.into());
        }
        Ok(readings)
    }
}

/// In watts: from the energy counter, or from the power sensor on a GPU that has no counter.
fn mean_power(gpu: &Device) -> Result<f64, NvmlError> {
    if let Some((start, before)) = next_update(gpu) {
        thread::sleep(WINDOW);
        if let Some((end, after)) = next_update(gpu) {
            return Ok(after.saturating_sub(before) as f64 / 1e3 / (end - start).as_secs_f64());
        }
    }
    const POLLS: u32 = 20;
    let mut milliwatts = 0.0;
    for _ in 0..POLLS {
        thread::sleep(WINDOW / POLLS);
        milliwatts += f64::from(gpu.power_usage()?);
    }
    Ok(milliwatts / 1e3 / f64::from(POLLS))
}

/// Waits for the energy counter to update. Only then is the time of its value, in mJ, known.
fn next_update(gpu: &Device) -> Option<(Instant, u64)> {
    let (start, before) = (Instant::now(), gpu.total_energy_consumption().ok()?);
    while start.elapsed() < WINDOW {
        thread::sleep(POLL);
        let millijoules = gpu.total_energy_consumption().ok()?;
        if millijoules != before {
            return Some((Instant::now(), millijoules));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(wanted: Observer, uuid: Option<&str>, is_shared: bool) -> String {
        match Observers::new(&[wanted], uuid, is_shared) {
            Err(Fault::BadSpec(why)) => why,
            _ => panic!("it was not refused"),
        }
    }

    #[test]
    fn energy_is_refused_where_the_meter_counts_others() {
        assert!(refusal(Observer::Energy, Some("GPU-1"), true).contains("one meter"));
        assert!(refusal(Observer::Power, Some("MIG-1"), false).contains("one meter"));
    }

    #[test]
    fn sensors_are_refused_without_a_gpu() {
        assert!(refusal(Observer::Temperature, None, false).contains("`temperature`"));
    }
}

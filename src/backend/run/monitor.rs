//! Watches a GPU for throttling and for other people's processes.
//!
//! NVML is slow to start and to answer, so it is polled on a separate thread and no trial waits.

use std::fs;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use crate::process::Process;

const PERIOD: Duration = Duration::from_millis(250);
/// A busy GPU often reaches its power cap. That counts only if the clock falls below this fraction.
const CAPPED_CLOCK: f64 = 0.9;

/// When each condition of `DOUBTS` was last seen.
type LastSeen = Mutex<[Option<Instant>; DOUBTS.len()]>;
const DOUBTS: [&str; 2] = ["throttled", "foreign_process"];

/// Its thread ends soon after it is dropped.
pub struct Monitor(Arc<LastSeen>);

impl Monitor {
    /// With `is_shared`, other processes on the GPU are expected, and are not reported.
    pub fn start(uuid: String, is_shared: bool) -> Self {
        let last_seen = Arc::default();
        let weak = Arc::downgrade(&last_seen);
        let thread = std::thread::Builder::new().spawn(move || {
            if let Err(error) = watch(&uuid, is_shared, &weak) {
                tracing::debug!("NVML cannot watch {uuid}: {error}");
            }
        });
        if let Err(error) = thread {
            tracing::debug!("no thread can watch the GPU: {error}");
        }
        Self(last_seen)
    }

    /// The conditions that were seen at the last poll before `start`, or at any later poll.
    pub fn doubts_since(&self, start: Instant) -> impl Iterator<Item = String> {
        let last_seen = self.0.lock().map(|last_seen| *last_seen).unwrap_or_default();
        DOUBTS
            .into_iter()
            .zip(last_seen)
            .filter(move |(_, seen)| seen.is_some_and(|seen| seen + PERIOD + PERIOD / 4 >= start))
            .map(|(doubt, _)| doubt.into())
    }
}

fn watch(uuid: &str, is_shared: bool, last_seen: &Weak<LastSeen>) -> Result<(), NvmlError> {
    let nvml = Nvml::init()?;
    let gpu = nvml.device_by_uuid(uuid)?;
    while let Some(last_seen) = last_seen.upgrade() {
        let holds = [is_throttled(&gpu), !is_shared && has_foreign_process(&gpu)];
        if let Ok(mut last_seen) = last_seen.lock() {
            for (seen, _) in last_seen.iter_mut().zip(holds).filter(|(_, holds)| *holds) {
                *seen = Some(Instant::now());
            }
        }
        std::thread::sleep(PERIOD);
    }
    Ok(())
}

fn is_throttled(gpu: &Device) -> bool {
    let Ok(reasons) = gpu.current_throttle_reasons() else { return false };
    let severe = ThrottleReasons::HW_SLOWDOWN
        | ThrottleReasons::SW_THERMAL_SLOWDOWN
        | ThrottleReasons::HW_THERMAL_SLOWDOWN
        | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN;
    let is_slow = || match (gpu.clock_info(Clock::SM), gpu.max_clock_info(Clock::SM)) {
        (Ok(clock), Ok(most)) => f64::from(clock) < CAPPED_CLOCK * f64::from(most),
        _ => false,
    };
    reasons.intersects(severe) || (reasons.contains(ThrottleReasons::SW_POWER_CAP) && is_slow())
}

fn has_foreign_process(gpu: &Device) -> bool {
    let listed = gpu.running_compute_processes().unwrap_or_default();
    let mut pids: Vec<u32> = listed.iter().map(|process| process.pid).collect();
    pids.sort_unstable();
    pids.dedup();
    if pids.len() < 2 {
        return false;
    }
    if pids.contains(&std::process::id()) {
        return !pids.into_iter().all(is_ours);
    }
    // In a container NVML reports the host's process ids, so only their count can be compared.
    pids.len() > Process::all().filter(|it| is_ours(it.pid) && has_nvidia_driver(it.pid)).count()
}

/// Whether the process is a child of our agent (a worker or an MPS daemon) or such a daemon's
/// server.
fn is_ours(pid: u32) -> bool {
    let agent = Some(std::os::unix::process::parent_id());
    let parent = parent_of(pid);
    let is_server = || {
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        name.starts_with("nvidia-cuda-mps") && parent.and_then(parent_of) == agent
    };
    parent == agent || is_server()
}

fn parent_of(pid: u32) -> Option<u32> {
    Process::read(pid).map(|process| process.parent)
}

fn has_nvidia_driver(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains("/dev/nvidia"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubt_lasts_until_the_next_look_is_due() {
        let seen = Instant::now();
        let monitor = Monitor(Arc::new(Mutex::new([None, Some(seen)])));
        assert_eq!(monitor.doubts_since(seen + PERIOD).collect::<Vec<_>>(), ["foreign_process"]);
        assert_eq!(monitor.doubts_since(seen + 2 * PERIOD).count(), 0);
    }

    #[test]
    fn only_the_children_of_our_parent_are_ours() {
        assert!(is_ours(std::process::id()));
        assert!(!is_ours(std::os::unix::process::parent_id()));
    }
}

//! Finds the cores that this process may use, and divides them among GPUs and slots.

use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

pub fn allowed() -> Vec<usize> {
    let Ok(mask) = sched_getaffinity(Pid::from_raw(0)) else { return Vec::new() };
    (0..CpuSet::count()).filter(|&core| mask.is_set(core).unwrap_or(false)).collect()
}

pub fn processor_model() -> String {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let brand = system.cpus().first().map_or("", |cpu| cpu.brand().trim());
    if brand.is_empty() { System::cpu_arch() } else { brand.to_owned() }
}

/// The cores on the socket of the device at this PCI address; empty if that is not known.
pub fn near_device(pci_address: &str) -> Vec<usize> {
    // NVIDIA writes the domain with eight digits, and Linux with four.
    let short = pci_address.get(pci_address.len().saturating_sub(12)..).unwrap_or_default();
    read_list(&format!("/sys/bus/pci/devices/{}/local_cpulist", short.to_ascii_lowercase()))
}

/// Puts the hardware threads of each core side by side, so that one slot gets them all.
pub fn siblings_together(cores: &[usize]) -> Vec<usize> {
    let mut cores = cores.to_vec();
    cores.sort_by_cached_key(|&core| {
        let path = format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list");
        (read_list(&path).first().copied().unwrap_or(core), core)
    });
    cores
}

fn read_list(path: &str) -> Vec<usize> {
    parse_list(&fs::read_to_string(path).unwrap_or_default())
}

fn parse_list(text: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::count()))
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

/// Writes cores as `taskset` reads them: `0-3,8`.
pub fn core_list(cores: &[usize]) -> String {
    let mut sorted = cores.to_vec();
    sorted.sort_unstable();
    let runs = sorted.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(usize::to_string).collect(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// Gives each GPU an equal share of the cores, preferring those on its socket. If there are fewer
/// cores than GPUs, each GPU gets all the cores on its socket.
pub fn divide(cores: &[usize], near: &[&[usize]]) -> Vec<Vec<usize>> {
    if cores.len() < near.len() {
        let close = |near: &&[usize]| {
            let close: Vec<_> = cores.iter().copied().filter(|core| near.contains(core)).collect();
            if close.is_empty() { cores.to_vec() } else { close }
        };
        return near.iter().map(close).collect();
    }
    let quotas: Vec<_> = split(cores, near.len()).iter().map(Vec::len).collect();
    let mut free = cores.to_vec();
    let mut parts = vec![Vec::new(); near.len()];
    for anywhere in [false, true] {
        for ((part, near), quota) in parts.iter_mut().zip(near).zip(&quotas) {
            free.retain(|core| {
                let take = part.len() < *quota && (anywhere || near.contains(core));
                part.extend(take.then_some(*core));
                !take
            });
        }
    }
    parts
}

/// Splits the cores into equal consecutive parts. With too few cores, each part gets them all.
pub fn split(cores: &[usize], parts: usize) -> Vec<Vec<usize>> {
    if cores.len() < parts {
        return vec![cores.to_vec(); parts];
    }
    let bound = |part: usize| (part * cores.len()).div_ceil(parts);
    (0..parts).map(|part| cores[bound(part)..bound(part + 1)].to_vec()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_read_and_write_as_linux_has_them() {
        assert_eq!(parse_list("0-2,8,10-11\n"), [0, 1, 2, 8, 10, 11]);
        assert_eq!(core_list(&[8, 0, 1, 2, 10, 11]), "0-2,8,10-11");
        assert!(parse_list("").is_empty());
    }

    #[test]
    fn each_gpu_gets_the_cores_of_its_socket() {
        let (first, second): (&[usize], &[usize]) = (&[0, 1, 2, 3], &[4, 5, 6, 7]);
        let parts = divide(&[0, 1, 2, 3, 4, 5, 6, 7], &[second, second, first, first]);
        assert_eq!(parts, [[4, 5], [6, 7], [0, 1], [2, 3]]);
    }

    #[test]
    fn far_cores_are_used_when_the_near_ones_run_out() {
        let near: &[usize] = &[2, 3];
        assert_eq!(divide(&[0, 1, 2, 3], &[near, near]), [[2, 3], [0, 1]]);
        assert_eq!(divide(&[0, 1, 2], &[&[], &[]]), [vec![0, 1], vec![2]]);
    }

    #[test]
    fn too_few_cores_are_shared() {
        assert_eq!(divide(&[0, 4], &[&[0], &[4], &[9]]), [vec![0], vec![4], vec![0, 4]]);
        assert_eq!(split(&[1, 2], 3), [[1, 2]; 3]);
    }
}

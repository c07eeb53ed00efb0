//! Checks the cores, the memory, Slurm and the compile cache.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nix::sys::statvfs::statvfs;

use super::{Verdict, broken, missing, ok};
use crate::gpu::{self, Share};
use crate::process::{deadline, find_program};
use crate::slurm::SlurmContext;

pub const MORE_CORES: &str = "ask for more with --cpus-per-task=N, --cpus-per-gpu=N or --exclusive";

const GIB: f64 = (1u64 << 30) as f64;
const LEAST_CACHE_ROOM: u64 = 256 << 20;

pub fn cores(share: &Share) -> Verdict {
    let (cores, model) = (gpu::core_list(&share.cores), gpu::processor_model());
    let finding = format!("{} to use, among {cores}; {model}", share.core_count);
    if share.core_count > 1 {
        return ok(finding);
    }
    let cure = if share.under_slurm { MORE_CORES } else { "widen the affinity mask or quota" };
    missing(finding, format!("compiling is most of a run, and scales with cores: {cure}"))
}

pub fn memory(share: &Share) -> Verdict {
    let finding = describe_memory(share.memory);
    if share.compilers() == share.core_count {
        return ok(finding);
    }
    missing(
        format!("{finding}, enough to compile on {} of the cores", share.compilers()),
        if share.under_slurm { "ask for more with --mem-per-cpu=2G" } else { "raise the limit" },
    )
}

pub fn describe_memory(bytes: Option<u64>) -> String {
    bytes
        .map_or("unknown memory".into(), |bytes| format!("{:.1} GiB of memory", bytes as f64 / GIB))
}

pub fn slurm() -> Verdict {
    let place = match SlurmContext::of_process() {
        Ok(place) => place,
        Err(error) => {
            return broken(error.to_string(), "start from a shell without SLURM_ variables");
        }
    };
    let whereabouts = match (place.job(), place.step()) {
        (Some(job), Some(step)) => {
            format!("in step {}.{}, of {} task(s)", job.id, step.id, step.tasks)
        }
        (Some(job), None) => format!("in job {}, on {} node(s)", job.id, job.nodes.len()),
        _ => "outside any allocation".into(),
    };
    let found = match srun_version() {
        Some(Ok(srun)) => format!("{srun}; {whereabouts}"),
        // This process is already in a step, for example in a container without Slurm.
        None if place.step().is_some() => whereabouts,
        None => {
            return missing(
                format!("srun is not in PATH; {whereabouts}"),
                "runs use this machine alone; on a cluster, load the site's Slurm module",
            );
        }
        Some(Err(why)) => {
            let cause = why.lines().last().unwrap_or("it gives no reason");
            return missing(
                format!("srun fails: {cause}"),
                "runs use this machine alone; on a cluster, check SLURM_CONF",
            );
        }
    };
    if find_program("sbcast").is_some() {
        return ok(found);
    }
    missing(
        format!("sbcast is not in PATH; {found}"),
        "without it, nodes find each other only through a shared file system: run from one",
    )
}

/// None if there is no srun.
fn srun_version() -> Option<Result<String, String>> {
    let mut srun = Command::new(find_program("srun")?);
    Some(match deadline::run(srun.arg("-V"), "", Duration::from_secs(10)) {
        Ok(answer) if answer.success => Ok(answer.text()),
        Ok(answer) => Err(answer.text()),
        Err(error) => Err(error.to_string()),
    })
}

pub fn cache(directory: Option<&Path>) -> Verdict {
    const ELSEWHERE: &str = "name another with --cache-dir or KTUNE_CACHE_DIR";
    let Some(directory) = directory.and_then(|path| std::path::absolute(path).ok()) else {
        return missing("there is no home directory to keep it in", ELSEWHERE);
    };
    let existing = directory.ancestors().find(|path| path.exists()).unwrap_or(&directory);
    if let Err(error) = tempfile::tempfile_in(existing) {
        return broken(format!("cannot write in {}: {error}", existing.display()), ELSEWHERE);
    }
    let room =
        statvfs(existing).map(|disk| disk.blocks_available().saturating_mul(disk.fragment_size()));
    match room {
        Ok(room) => {
            let finding =
                format!("{}, with {:.1} GiB free", directory.display(), room as f64 / GIB);
            if room < LEAST_CACHE_ROOM { missing(finding, ELSEWHERE) } else { ok(finding) }
        }
        Err(_) => ok(directory.display().to_string()),
    }
}

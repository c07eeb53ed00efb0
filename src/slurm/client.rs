//! Calls Slurm's own commands.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use super::allocation::unix_time;
use super::{Job, Step, environment};
use crate::process::deadline;

/// Slurm's commands retry for minutes when the controller is away.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

/// When Slurm will end the job; none if it has no limit, or the controller does not say.
pub fn end_time(job: &Job) -> Option<SystemTime> {
    job.end_time.or_else(|| {
        let mut squeue = Command::new("squeue");
        squeue.args(["--noheader", "--format=%A %e", &format!("--jobs={}", job.id)]);
        without_defaults(&mut squeue, "SQUEUE_").env("SLURM_TIME_FORMAT", "%s");
        let listing = ask(&mut squeue)?;
        // An array's id also lists its other elements.
        let prefix = format!("{} ", job.id);
        unix_time(listing.lines().find_map(|line| line.strip_prefix(&prefix))?.parse().ok()?)
    })
}

/// Copies a file, with its mode, to each node of the step. It replaces no file.
pub(super) fn broadcast(
    job: &Job,
    step: &Step,
    from: &Path,
    to: &Path,
    mut give_up: impl FnMut() -> bool,
) -> io::Result<()> {
    let mut sbcast = Command::new("sbcast");
    sbcast.arg(format!("--jobid={}.{}", job.id, step.id)).args([from, to]);
    sbcast.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = without_defaults(&mut sbcast, "SBCAST_").spawn()?;
    deadline::wait(Duration::MAX, || !matches!(child.try_wait(), Ok(None)) || give_up());
    if child.try_wait()?.is_none() {
        child.kill()?;
        child.wait()?;
        return Err(io::ErrorKind::TimedOut.into());
    }
    let done = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&done.stderr);
    if done.status.success() { Ok(()) } else { Err(io::Error::other(complaint.trim())) }
}

/// An `srun`, still without its program, whose step has all of the job and outlives a lost node.
/// It keeps the job's own task layout, because GPUs may have been asked for by the task.
pub fn step_command(job: &Job, name: &str, feeds_rank_0: bool) -> Command {
    let mut srun = Command::new("srun");
    srun.arg(format!("--job-name={name}"));
    srun.args(["--whole", "--export=ALL", "--mpi=none"]);
    srun.arg(if feeds_rank_0 { "--input=0" } else { "--input=none" });
    srun.args(["--no-kill", "--kill-on-bad-exit=0", "--wait=0"]);
    if job.components > 1 {
        srun.arg(format!("--het-group=0-{}", job.components - 1));
    }
    // A label before each line would spoil --json.
    srun.env_remove("SLURM_LABELIO");
    // sbatch hands on those of a step from which the job was submitted.
    for (name, _) in environment::variables() {
        if environment::is_of_step(&name) {
            srun.env_remove(name);
        }
    }
    srun
}

/// Sends TERM to the tasks of the job's step with this name, which `srun` itself cannot do.
pub fn terminate_step(job: &Job, name: &str) -> Option<()> {
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--steps", "--format=%i %j", &format!("--jobs={}", job.id)]);
    let listing = ask(without_defaults(&mut squeue, "SQUEUE_"))?;
    let suffix = format!(" {name}");
    let steps: Vec<_> = listing.lines().filter_map(|line| line.strip_suffix(&suffix)).collect();
    steps.first()?;
    let mut scancel = Command::new("scancel");
    ask(without_defaults(&mut scancel, "SCANCEL_").arg("--signal=TERM").args(steps)).map(drop)
}

/// One kind of node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NodeSize {
    pub cpus: u32,
    pub gpus: u32,
}

/// The kinds of node in these partitions, or the default one; none if Slurm does not say.
pub fn node_sizes(partitions: Option<&str>) -> Vec<NodeSize> {
    let mut sinfo = Command::new("sinfo");
    sinfo.args(["--noheader", "--exact", "--format=%P %c %G"]);
    let listing = ask(without_defaults(&mut sinfo, "SINFO_")).unwrap_or_default();
    listing.lines().filter_map(|line| node_size(line, partitions)).collect()
}

fn node_size(line: &str, partitions: Option<&str>) -> Option<NodeSize> {
    let mut fields = line.split(' ');
    let (partition, cpus, gres) = (fields.next()?, fields.next()?, fields.next()?);
    let is_wanted = partitions.map_or(partition.ends_with('*'), |wanted| {
        wanted.split(',').any(|name| name == partition.trim_end_matches('*'))
    });
    let counts = gres.split(',').filter_map(|entry| {
        let entry = entry.strip_prefix("gpu:")?.split('(').next()?;
        entry.rsplit(':').next()?.parse::<u32>().ok()
    });
    let size = NodeSize { cpus: cpus.parse().ok()?, gpus: counts.fold(0, u32::saturating_add) };
    is_wanted.then_some(size)
}

/// One value of the cluster's configuration.
pub(super) fn setting(name: &str) -> Option<String> {
    let mut scontrol = Command::new("scontrol");
    let listing = ask(without_defaults(&mut scontrol, "SCONTROL_").args(["show", "config"]))?;
    let mut pairs = listing.lines().filter_map(|line| line.split_once('='));
    pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().into())
}

/// Of these numbers, the highest that is the id of one of this user's jobs.
pub(super) fn newest_own_job(candidates: &[&str]) -> Option<String> {
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--me", "--states=all", "--format=%F"]);
    let listing = ask(without_defaults(&mut squeue, "SQUEUE_"))?;
    let own = listing.lines().filter(|id| candidates.contains(id));
    own.max_by_key(|id| id.parse::<u64>().ok()).map(String::from)
}

/// Drops the variables with which users set a command's default options.
fn without_defaults<'a>(command: &'a mut Command, prefix: &str) -> &'a mut Command {
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(prefix.as_bytes()) {
            command.env_remove(name);
        }
    }
    command
}

/// For what we can do without.
fn ask(command: &mut Command) -> Option<String> {
    let complaint = match deadline::run(command, "", ANSWER_LIMIT) {
        Ok(answer) if answer.success => return Some(answer.stdout),
        Ok(answer) => answer.text(),
        Err(error) => error.to_string(),
    };
    tracing::debug!("{command:?}: {complaint}");
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nodes_gpus_are_counted_over_their_types() {
        let line = "gpu* 128 gpu:a100:2(S:0,2),gpu:h100:4(S:1),mps:600";
        assert_eq!(node_size(line, None), Some(NodeSize { cpus: 128, gpus: 6 }));
        assert_eq!(node_size(line, Some("cpu")), None);
        assert_eq!(node_size("cpu 64 (null)", None), None);
        assert_eq!(node_size("cpu 64 (null)", Some("a,cpu")), Some(NodeSize { cpus: 64, gpus: 0 }));
    }
}

//! Reads from the environment where in a Slurm job this process is.

use std::fs;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use super::hostlist;
use crate::process::Process;

/// Step ids from here up are Slurm's own: the batch script, the extern step, salloc's shell.
/// Slurm 26.05 writes them as negative numbers.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
const MAX_TASKS: u32 = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot use Slurm's variable {name}: {why}; to run without Slurm, unset SLURM_JOB_ID")]
pub struct AllocationError {
    name: String,
    why: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum SlurmContext {
    Outside,
    /// In a batch script or salloc's shell, where no other rank has been started.
    Job(Job),
    /// One task of an `srun`.
    Step(Job, Step),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub id: u64,
    /// The step's nodes if there is a step, else the job's. These Slurm names may not resolve in
    /// DNS.
    pub nodes: Vec<String>,
    /// This node; none on the login host.
    pub node: Option<String>,
    /// The CPUs of the job or step on this node, over all its tasks.
    pub cpus_on_node: Option<usize>,
    pub restarts: u32,
    pub array_element: Option<u32>,
    /// More than one in a heterogeneous job.
    pub components: u32,
    /// Set by Slurm 23.02 and later.
    pub end_time: Option<SystemTime>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub id: u32,
    pub rank: u32,
    pub tasks: u32,
    /// The ranks on this node, in ascending order. They need not be contiguous.
    pub local_ranks: Vec<u32>,
    /// Identifies the step: equal in all its tasks, and different for any other step or restart.
    pub name: String,
}

impl SlurmContext {
    pub fn of_process() -> Result<Self, AllocationError> {
        // A job that was submitted from a step has that step's variables too.
        let is_stale = |name: &str| name == "SLURM_STEP_ID" && is_in_batch_script();
        Self::read(&|name| std::env::var(name).ok().filter(|_| !is_stale(name)))
    }

    fn read(lookup: &dyn Fn(&str) -> Option<String>) -> Result<Self, AllocationError> {
        let variables = Variables(lookup);
        // An agent's child processes inherit the job's variables, but must not start a step.
        let has_job = variables.text("SLURM_JOB_ID").is_some();
        if !has_job || ["KTUNE_TASK", "KTUNE_PROCESS_MARK"].iter().any(|it| lookup(it).is_some()) {
            return Ok(Self::Outside);
        }
        let job = variables.job()?;
        // SLURM_PROCID does not indicate a step: a batch script has it too.
        let id = variables.number::<i64>("SLURM_STEP_ID")?.and_then(|id| u32::try_from(id).ok());
        match id.filter(|&id| id < FIRST_SPECIAL_STEP) {
            Some(id) => {
                let nodes = variables.hosts("SLURM_STEP_NODELIST")?;
                let step = variables.step(id, &job)?;
                Ok(Self::Step(Job { nodes, ..job }, step))
            }
            None if job.nodes.is_empty() => Ok(Self::Outside),
            None => Ok(Self::Job(job)),
        }
    }

    pub fn job(&self) -> Option<&Job> {
        match self {
            Self::Outside => None,
            Self::Job(job) | Self::Step(job, _) => Some(job),
        }
    }

    pub fn step(&self) -> Option<&Step> {
        if let Self::Step(_, step) = self { Some(step) } else { None }
    }
}

/// Whether the `slurmstepd` above this process runs a batch script, as its title says. Where other
/// users' processes are hidden, the name of our control group says the same.
pub(super) fn is_in_batch_script() -> bool {
    let own = Process::read(std::process::id());
    let mut ancestors = std::iter::successors(own, |process| Process::read(process.parent));
    let title = ancestors.find_map(|process| {
        let title = fs::read_to_string(format!("/proc/{}/cmdline", process.pid)).ok()?;
        Some(title.strip_prefix("slurmstepd: [")?.to_owned())
    });
    match title {
        Some(title) => title.contains(".batch"),
        None => fs::read_to_string("/proc/self/cgroup").is_ok_and(|it| it.contains("/step_batch")),
    }
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    fn job(&self) -> Result<Job, AllocationError> {
        let components = self.number("SLURM_HET_SIZE")?.unwrap_or(1u32).clamp(1, 128);
        let mut nodes = Vec::new();
        for component in 0..components {
            nodes.extend(self.hosts(&format!("SLURM_JOB_NODELIST_HET_GROUP_{component}"))?);
        }
        if nodes.is_empty() {
            nodes = self.hosts("SLURM_JOB_NODELIST")?;
        }
        let end_time = self.number("SLURM_JOB_END_TIME")?.and_then(unix_time);
        Ok(Job {
            id: self.required("SLURM_JOB_ID")?,
            nodes,
            node: self.text("SLURMD_NODENAME"),
            cpus_on_node: self.number("SLURM_CPUS_ON_NODE")?.filter(|&cpus| cpus > 0),
            restarts: self.number("SLURM_RESTART_COUNT")?.unwrap_or(0),
            array_element: self.number("SLURM_ARRAY_TASK_ID")?,
            components,
            end_time,
        })
    }

    fn step(&self, id: u32, job: &Job) -> Result<Step, AllocationError> {
        let rank = self.required("SLURM_PROCID")?;
        let tasks = self.required("SLURM_STEP_NUM_TASKS")?;
        if tasks <= rank || tasks > MAX_TASKS {
            let why =
                format!("it is {tasks}, and must be above rank {rank} and {MAX_TASKS} at most");
            return Err(unusable("SLURM_STEP_NUM_TASKS", why));
        }
        let mut local_ranks = vec![rank];
        for entry in self.text("SLURM_GTIDS").iter().flat_map(|list| list.split(',')) {
            local_ranks.push(parse("SLURM_GTIDS", entry)?);
        }
        local_ranks.sort_unstable();
        local_ranks.dedup();
        // srun's port tells apart equal job ids of clusters that share a home directory. Each
        // component of a heterogeneous step has its own.
        let port = self.number("SLURM_STEP_LAUNCHER_PORT")?.filter(|_| job.components == 1);
        let name = format!("{}.{id}.{}.{}", job.id, job.restarts, port.unwrap_or(0u16));
        Ok(Step { id, rank, tasks, local_ranks, name })
    }

    fn text(&self, name: &str) -> Option<String> {
        self.0(name).filter(|text| !text.is_empty())
    }

    fn number<N: FromStr>(&self, name: &str) -> Result<Option<N>, AllocationError> {
        self.text(name).map(|text| parse(name, &text)).transpose()
    }

    fn required<N: FromStr>(&self, name: &str) -> Result<N, AllocationError> {
        self.number(name)?.ok_or_else(|| unusable(name, "it is not set, though others are"))
    }

    fn hosts(&self, name: &str) -> Result<Vec<String>, AllocationError> {
        hostlist::expand(&self.text(name).unwrap_or_default()).map_err(|why| unusable(name, why))
    }
}

pub(super) fn unix_time(seconds: u64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds)).filter(|_| seconds > 0)
}

fn parse<N: FromStr>(name: &str, text: &str) -> Result<N, AllocationError> {
    text.parse().map_err(|_| unusable(name, format!("{text:.40} is not a number in range")))
}

fn unusable(name: &str, why: impl ToString) -> AllocationError {
    AllocationError { name: name.into(), why: why.to_string() }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use serde_json::Value;

    use super::*;

    const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/slurm/env");

    /// Each recorded process's role and place.
    fn shape(name: &str) -> Vec<(String, SlurmContext)> {
        let text = fs::read(format!("{RECORDED}/{name}.json")).unwrap();
        let shape: Value = serde_json::from_slice(&text).unwrap();
        let processes = shape["tasks"].as_array().unwrap().iter().map(|task| {
            let place = SlurmContext::read(&|name| task["env"][name].as_str().map(String::from));
            (task["role"].as_str().unwrap().to_string(), place.unwrap())
        });
        processes.collect()
    }

    fn steps(name: &str) -> BTreeMap<String, Vec<(Job, Step)>> {
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for (role, place) in shape(name) {
            match place {
                SlurmContext::Step(job, step) => {
                    assert!(role != "batch" && role != "shell", "{name}");
                    steps.entry(step.name.clone()).or_default().push((job, step));
                }
                other => assert!(other.job().is_some() && (role == "batch" || role == "shell")),
            }
        }
        steps
    }

    fn place(variables: &str) -> Result<SlurmContext, AllocationError> {
        let pairs: BTreeMap<_, _> =
            variables.split(' ').filter_map(|v| v.split_once('=')).collect();
        SlurmContext::read(&|name| pairs.get(name).map(|value| value.to_string()))
    }

    #[test]
    fn the_tasks_of_every_recorded_step_agree_on_it() {
        let files: Vec<_> = fs::read_dir(RECORDED).unwrap().map(|f| f.unwrap().path()).collect();
        assert_eq!(files.len(), 26);
        for name in files.iter().map(|file| file.file_stem().unwrap().to_str().unwrap()) {
            for tasks in steps(name).into_values() {
                let ranks: BTreeSet<_> = tasks.iter().map(|(_, step)| step.rank).collect();
                let nodes: BTreeSet<_> = tasks.iter().flat_map(|(job, _)| &job.node).collect();
                assert_eq!(ranks.len(), tasks.len(), "{name}: two steps share a name");
                for (job, step) in &tasks {
                    assert!(ranks.iter().copied().eq(0..step.tasks), "{name}");
                    assert_eq!(job.nodes.iter().collect::<BTreeSet<_>>(), nodes, "{name}");
                    let beside = tasks.iter().filter(|(other, _)| other.node == job.node);
                    let beside: BTreeSet<_> = beside.map(|(_, step)| step.rank).collect();
                    assert!(beside.iter().eq(&step.local_ranks), "{name}");
                }
            }
        }
    }

    #[test]
    fn a_job_without_a_step_knows_all_its_nodes() {
        let cases = [
            ("sbatch-no-srun", 3),
            ("het-job-sbatch", 3),
            ("salloc-shell", 2),
            ("salloc-interactive-step", 2),
        ];
        for (name, nodes) in cases {
            let (_, SlurmContext::Job(job)) = &shape(name)[0] else { panic!("{name}") };
            assert_eq!(job.nodes.len(), nodes, "{name}");
        }
    }

    #[test]
    fn restarts_and_array_elements_are_told_apart() {
        let of = |name, field: fn(&Job) -> u32| -> BTreeSet<u32> {
            steps(name).values().map(|tasks| field(&tasks[0].0)).collect()
        };
        assert_eq!(of("requeued", |job| job.restarts), [0, 1].into());
        assert_eq!(of("array-element", |job| job.array_element.unwrap()), [3, 7].into());
    }

    #[test]
    fn a_sub_job_and_a_stray_job_id_are_outside() {
        assert_eq!(place("SLURM_JOB_ID=1").unwrap(), SlurmContext::Outside);
        assert_eq!(
            place("SLURM_JOB_ID=1 SLURM_STEP_ID=0 KTUNE_TASK=3").unwrap(),
            SlurmContext::Outside
        );
    }

    #[test]
    fn slurms_own_steps_are_not_steps_however_their_id_is_written() {
        for id in ["-5", "-6", "4294967291"] {
            let batch = format!("SLURM_JOB_ID=1 SLURM_JOB_NODELIST=n1 SLURM_STEP_ID={id}");
            assert!(matches!(place(&batch), Ok(SlurmContext::Job(_))), "{id}");
        }
    }

    #[test]
    fn a_bad_variable_is_named() {
        let step = "SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
        assert!(place(step).is_ok());
        let faults = [
            "SLURM_JOB_ID=../x",
            "SLURM_PROCID=",
            "SLURM_STEP_NUM_TASKS=1",
            "SLURM_STEP_NUM_TASKS=4000000000",
            "SLURM_GTIDS=0,x",
            "SLURM_STEP_NODELIST=n[1-",
        ];
        for fault in faults {
            let error = place(&format!("{step} {fault}")).unwrap_err();
            assert_eq!(error.name, fault.split_once('=').unwrap().0);
        }
    }
}

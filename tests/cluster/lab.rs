//! A cluster of its own for one test, by `slurm/slurm-lab`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use crate::support::{self, Finished, Sandbox, project_path, wait_until};
use crate::workload::{Background, Workload, assert_no_process_is_left};

pub struct Lab {
    /// Takes the lab down when its stdin closes, so also if the test is killed.
    keeper: Child,
    name: String,
    pub sandbox: Sandbox,
}

impl Lab {
    /// Says why the test is skipped, where it is not.
    pub fn is_possible() -> bool {
        let probe = "PATH=$PATH:/usr/sbin:/sbin; [ $(id -u) = 0 ] && hash slurmctld slurmd srun \
                     munged ip && unshare --pid --fork --net --uts --mount true";
        if Finished::of(Command::new("bash").args(["-c", probe])).code != Some(0) {
            support::skip("a Slurm lab needs root, namespaces, Slurm, munge and iproute2");
            return false;
        }
        true
    }

    /// That of the Slurm which the labs run, such as `(22, 5)`.
    pub fn slurm_version() -> (u32, u32) {
        let slurmd = env::var("SLURM_LAB_ROOT").ok().filter(|root| !root.is_empty());
        let slurmd = slurmd.map_or("/usr/sbin/slurmd".into(), |root| root + "/programs/slurmd");
        let said = Finished::of(Command::new(slurmd).arg("-V")).expect(0).stdout;
        let mut numbers = said.split([' ', '.']).filter_map(|word| word.parse().ok());
        (numbers.next().unwrap(), numbers.next().unwrap())
    }

    /// With control groups for cores, memory and devices. Not every CI machine allows that.
    pub fn confined(nodes: u32, gpus: u32) -> Option<Self> {
        let probe = "[ $(nproc) -ge 2 ] && for it in cpuset cpuacct memory devices freezer; do \
                     [ -w /sys/fs/cgroup/$it/cgroup.procs ] || exit; done";
        if Finished::of(Command::new("bash").args(["-c", probe])).code != Some(0) {
            support::announce_skip(
                "a lab that confines jobs needs two cores and writable cgroup v1",
            );
            return None;
        }
        Self::up(nodes, gpus, &[("SLURM_LAB_CONFINE", "1")])
    }

    pub fn up(nodes: u32, gpus: u32, settings: &[(&str, &str)]) -> Option<Self> {
        if !Self::is_possible() {
            return None;
        }
        let sandbox = Sandbox::new();
        let name = sandbox.root().file_name().unwrap().to_str().unwrap().to_string();
        fs::create_dir(sandbox.path("bin")).unwrap();
        std::os::unix::fs::symlink(support::binary(), sandbox.path("bin/ktune-slurm")).unwrap();
        let mut keeper = Command::new("bash");
        let script = r#"trap '' PIPE; "$0" up "$1" "$2" || exit; read -r; "$0" down"#;
        keeper.args(["-c", script]).arg(project_path("slurm/slurm-lab"));
        keeper.args([nodes, gpus].map(|count| count.to_string()));
        keeper.env("SLURM_LAB", &name).envs(settings.iter().copied()).process_group(0);
        let mut keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut said = String::new();
        BufReader::new(keeper.stdout.take().unwrap()).read_line(&mut said).unwrap();
        let lab = Self { keeper, name, sandbox };
        assert!(said.contains("is up"), "the lab did not start");
        Some(lab)
    }

    /// `slurm-lab` with these arguments, in the sandbox, with the binary on the `PATH`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(project_path("slurm/slurm-lab"));
        command.args(arguments).current_dir(self.sandbox.root()).stdin(Stdio::null()).env_clear();
        let path = format!("{}:{}", self.sandbox.path("bin").display(), env::var("PATH").unwrap());
        command.env("PATH", path).env("SLURM_LAB", &self.name).env("HOME", self.sandbox.root());
        // The lab's GPUs are only names, so a real driver is hidden behind files that cannot load.
        for library in ["libcuda.so.1", "libnvidia-ml.so.1"] {
            self.sandbox.write(&format!("lib/{library}"), "");
        }
        command.env("LD_LIBRARY_PATH", self.sandbox.path("lib"));
        command.env("KTUNE_TEST_SANDBOX", self.sandbox.root());
        command
    }

    /// Starts a line of bash on the login host.
    pub fn start(&self, line: &str) -> Background {
        Background::start(&mut self.command(&["exec", "bash", "-c", line]))
    }

    pub fn run(&self, line: &str) -> Finished {
        self.start(line).finish()
    }

    /// Starts a workload after a launcher such as `srun -N2`.
    pub fn launch(&self, launcher: &str, work: &Workload) -> Background {
        self.start(&format!("{launcher} ktune-slurm {}", work.arguments()))
    }

    #[track_caller]
    pub fn control(&self, arguments: &str) {
        Finished::of(&mut self.command(&arguments.split(' ').collect::<Vec<_>>())).expect(0);
    }

    /// Submits a script, and gives the job's id. It prints to `ID.out`.
    pub fn sbatch(&self, options: &str, script: &str) -> String {
        let script = shlex::try_quote(&format!("#!/bin/bash\n{script}")).unwrap().into_owned();
        let line = format!("sbatch --parsable -o %j.out --open-mode=append {options} <<<{script}");
        self.run(&line).expect(0).stdout.trim().into()
    }

    pub fn job_field(&self, job: &str, field: &str) -> String {
        let shown = self.run(&format!("scontrol show job {job}")).expect(0).stdout;
        let value = shown.split_whitespace().find_map(|pair| pair.strip_prefix(field));
        value.unwrap().trim_start_matches('=').into()
    }

    /// A requeued job would otherwise wait two minutes. slurmd refuses one that comes back within
    /// the second in which it was stopped.
    pub fn hasten_restart(&self, job: &str) {
        wait_until("the job is requeued", || self.job_field(job, "JobState") == "PENDING");
        self.run(&format!("scontrol update job={job} StartTime=now+2")).expect(0);
    }

    pub fn wait_for_empty_queue(&self) {
        self.run(r#"while [ "$(squeue -h)" ]; do sleep 0.2; done"#).expect(0);
    }

    /// The process, as this test sees it, that Slurm started as a rank of the running step.
    pub fn rank(&self, rank: u32) -> Option<u32> {
        self.sandbox.processes().into_iter().find(|pid| {
            let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
            let (status, environment) = (read("status"), read("environ"));
            let inner = status.lines().find(|line| line.starts_with("NSpid"));
            let inner = inner.and_then(|line| line.split('\t').next_back()).unwrap_or("");
            let has = |entry: String| environment.split('\0').any(|other| other == entry);
            has(format!("SLURM_PROCID={rank}"))
                && has(format!("SLURM_TASK_PID={inner}"))
                && environment.contains("SLURM_STEP_ID=")
        })
    }

    /// Checks that no process and no note with a key is left.
    pub fn assert_clean(&self, nodes: u32) {
        assert_no_process_is_left(&self.sandbox);
        for node in 1..=nodes {
            let list = ["on", &format!("node{node}"), "ls", "-A", "/dev/shm", "."];
            let files = Finished::of(&mut self.command(&list)).expect(0).stdout;
            assert!(!files.contains("ktune-slurm-"), "node{node}:\n{files}");
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for file in fs::read_dir(self.sandbox.root()).unwrap().flatten().map(|f| f.path()) {
                if file.extension().is_some_and(|ending| ending == "out" || ending == "log") {
                    eprintln!("{file:?}:\n{}", fs::read_to_string(&file).unwrap_or_default());
                }
            }
            let logs = format!("tail -n 25 /tmp/slurm-lab-{}/log/{{slurmctld,node?}}", self.name);
            eprintln!("{}", Finished::of(Command::new("bash").args(["-c", &logs])).stdout);
        }
        let _ = self.keeper.wait();
    }
}

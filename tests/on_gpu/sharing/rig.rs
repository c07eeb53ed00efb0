//! The real MPS behind a spy, and programs built with nvcc.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::support::{Finished, Sandbox, announce_skip, project_path, wait_until};

const CONTROL: &str = "nvidia-cuda-mps-control";

pub struct Rig {
    pub sandbox: Sandbox,
    control: PathBuf,
}

fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap();
    let found = env::split_paths(&path).map(|path| path.join(program)).find(|file| file.exists());
    if found.is_none() {
        announce_skip(&format!("{program} is not in PATH"));
    }
    found
}

impl Rig {
    /// None, after saying why, on a machine with no GPU or no MPS.
    pub fn new() -> Option<Self> {
        let sandbox = crate::has_gpu().then(Sandbox::new)?;
        let control = find(CONTROL)?;
        fs::create_dir(sandbox.path("spy")).unwrap();
        symlink(project_path("tests/on_gpu/sharing/spy.sh"), sandbox.path("spy").join(CONTROL))
            .unwrap();
        Some(Self { sandbox, control })
    }

    /// With a CUDA program of the project built into the sandbox, under its file's stem.
    pub fn with_program(source: &str) -> Option<Self> {
        let rig = Self::new()?;
        let program = rig.sandbox.root().join(Path::new(source).file_stem().unwrap());
        let mut nvcc = Command::new(find("nvcc")?);
        Finished::of(nvcc.args(["-arch=native", source, "-o"]).arg(program)).expect(0);
        Some(rig)
    }

    /// The binary, on the first GPU alone.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.sandbox.command(arguments);
        let gpus = env::var("CUDA_VISIBLE_DEVICES").unwrap_or("0".into());
        let path = format!("{}:{}", self.sandbox.path("spy").display(), env::var("PATH").unwrap());
        command.env("CUDA_VISIBLE_DEVICES", gpus.split(',').next().unwrap()).env("PATH", path);
        command.env("SPY_REAL", &self.control).env("SPY_LOG", self.sandbox.path("spy/log"));
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        let finished = Finished::of(&mut self.command(arguments));
        // Shown if the test fails.
        println!(
            "{}\n{}",
            finished.stderr,
            fs::read_to_string(self.sandbox.path("spy/log")).unwrap_or_default()
        );
        finished
    }

    /// What follows these words in the spy's log.
    pub fn heard(&self, words: &str) -> Vec<String> {
        let log = self.sandbox.read("spy/log");
        log.lines().filter_map(|line| Some(line.strip_prefix(words)?.trim().to_owned())).collect()
    }

    /// Waits until no process, server or directory of any daemon is left.
    pub fn wait_until_clean(&self) {
        let directories = self.heard("start");
        assert!(!directories.is_empty(), "no daemon was started");
        let is_alive = |pid: &String| {
            fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty())
        };
        wait_until("nothing of MPS is left", || {
            self.sandbox.processes().is_empty()
                && !self
                    .heard("get_server_list ->")
                    .iter()
                    .any(|pid| !pid.is_empty() && is_alive(pid))
                && !directories.iter().any(|pipes| Path::new(pipes).parent().unwrap().exists())
        });
    }
}

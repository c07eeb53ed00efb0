//! A stand-in for `nvidia-cuda-mps-control`.
//!
//! Its clients are the processes that have its pipe directory and a thread percentage. A job may
//! run it with `--attach` or `--fault`, to write the server's log as a real client would cause.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use super::{Sandbox, project_path};

pub struct StandIn<'a> {
    sandbox: &'a Sandbox,
    directory: PathBuf,
}

impl<'a> StandIn<'a> {
    pub fn install(sandbox: &'a Sandbox) -> Self {
        let directory = sandbox.path("mps-stand-in");
        fs::create_dir(&directory).unwrap();
        // A script that another thread still has open for writing could not be run.
        let script = project_path("tests/support/mps-control.sh");
        std::os::unix::fs::symlink(script, directory.join("nvidia-cuda-mps-control")).unwrap();
        // These cannot be loaded, so they hide a real driver, and any name will do for a GPU.
        for library in ["libcuda.so.1", "libnvidia-ml.so.1"] {
            fs::write(directory.join(library), "").unwrap();
        }
        Self { sandbox, directory }
    }

    /// `PATH`, with the stand-in first.
    pub fn path(&self) -> String {
        format!("{}:{}", self.directory.display(), env::var("PATH").unwrap())
    }

    /// The binary, with the stand-in, no driver, and these GPUs.
    pub fn command(&self, gpus: &str, arguments: &str) -> Command {
        let mut command = self.sandbox.command(arguments);
        command.env("PATH", self.path()).env("CUDA_VISIBLE_DEVICES", gpus);
        command.env("CUDA_MPS_PIPE_DIRECTORY", self.sandbox.path("site"));
        command.env("LD_LIBRARY_PATH", &self.directory);
        command
    }

    /// One of `die-at-start`, `refuse-terminate` and `ignore-quit`.
    pub fn misbehave(&self, how: &str) {
        fs::write(self.directory.join(how), "").unwrap();
    }

    /// Each pipe directory and what was said there, in order: `start GPU percent=unset`, `quit`,
    /// `terminate_client SERVER CLIENT alive` (or `gone`), and the queries.
    pub fn log(&self) -> Vec<(PathBuf, String)> {
        let text = fs::read_to_string(self.directory.join("log")).unwrap_or_default();
        let pairs = text.lines().filter_map(|line| line.split_once('\t'));
        pairs.map(|(pipes, said)| (pipes.into(), said.into())).collect()
    }

    /// What was said that begins with this word.
    pub fn told(&self, word: &str) -> Vec<String> {
        self.log().into_iter().map(|entry| entry.1).filter(|said| said.starts_with(word)).collect()
    }

    /// The directories of the binary's daemons that still exist.
    pub fn directories(&self) -> BTreeSet<PathBuf> {
        let pipes = self.log().into_iter().map(|entry| entry.0);
        let private = pipes.filter(|pipes| *pipes != self.sandbox.path("site"));
        private
            .map(|pipes| pipes.parent().unwrap().to_owned())
            .filter(|path| path.exists())
            .collect()
    }
}

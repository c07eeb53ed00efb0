//! Starts programs, waits for them with a limit (`deadline`), and finds processes (`table`,
//! `tree`). Also describes a program's `exit`, the `tail` of its output and the numbers that it
//! `printed`.

pub mod affinity;
pub mod deadline;
mod descendants;
pub mod directory;
mod exit;
mod memory;
pub mod printed;
pub mod python_package;
pub mod suspension;
mod table;
mod tail;
pub mod tree;

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io, thread};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{AccessFlags, access, close};
use serde::de::DeserializeOwned;

pub use descendants::Descendants;
pub use exit::{Exit, INTERRUPTIONS};
pub use memory::Footprint;
pub use table::Process;
pub use tail::Tail;

/// Enough for the children of 256 cores, and within the usual limit.
const RESERVED_FILES: i32 = 1024;

/// Changes to a child's environment: a value to set, or none to remove the variable.
pub type Environment = Vec<(String, Option<String>)>;

pub fn apply(environment: &Environment, command: &mut Command) {
    for (name, value) in environment {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

/// Raises the limit on open files by this count, up to the hard limit. It raises no further,
/// because users' jobs inherit the limit.
pub fn allow_open_files(count: usize) {
    const USUAL: u64 = 512;
    let wanted = USUAL + count as u64;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft < wanted.min(hard)
    {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, wanted.min(hard), hard);
    }
}

/// Grows the table of open files. Call it before any thread starts: afterwards the kernel makes each
/// growth wait for all cores, which has held up the start of compilers for 40 ms.
pub fn reserve_open_files() {
    let _ = fcntl(io::stderr(), FcntlArg::F_DUPFD_CLOEXEC(RESERVED_FILES - 1)).map(close);
}

/// The executable that a shell would start for this name, as an absolute path.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    let path = if name.contains('/') {
        Some(PathBuf::from(name)).filter(is_program)
    } else {
        let path = env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
        env::split_paths(&path).map(|directory| directory.join(name)).find(is_program)
    };
    std::path::absolute(path?).ok()
}

/// A command that starts this program as one of its own child processes.
pub fn internal(name: &str) -> Command {
    const RUNNING: &str = "/proc/self/exe";
    // Use the real path, which `top` and `nvidia-smi` show, unless the file has been replaced.
    let identity = |path: &_| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let path = env::current_exe().ok();
    let path = path.filter(|path| identity(path.as_path()) == identity(RUNNING.as_ref()));
    let mut command = Command::new(path.unwrap_or(RUNNING.into()));
    command.arg0("ktune-slurm").args(["internal", name]);
    command
}

/// Runs one of our own children that starts a vendor's driver and prints a line of JSON.
pub fn ask_driver<T: DeserializeOwned>(child: &str, environment: &Environment) -> io::Result<T> {
    const LIMIT: Duration = Duration::from_secs(60);
    let mut command = internal(child);
    apply(environment, &mut command);
    let answer = deadline::run(&mut command, "", LIMIT)?;
    // Drivers may print too, as they start and as they end.
    let parsed = answer.stdout.lines().rev().find_map(|line| serde_json::from_str(line).ok());
    parsed.ok_or_else(|| io::Error::other(format!("the driver crashed: {}", answer.text())))
}

/// Does blocking work, such as starting a process, for all the items at the same time.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R, String> + Sync,
) -> Result<Vec<R>, String> {
    if let [only] = items {
        return Ok(vec![work(only)?]);
    }
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|result| result.map_err(|_| "a set-up thread failed")?).collect()
    })
}

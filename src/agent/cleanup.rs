//! A child that cleans up when its agent ends, however it ends.
//!
//! It reads a list of things to remove from a pipe, and removes them when the pipe closes.

use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::{fs, thread};

use nix::sys::signal::SigSet;
use serde::{Deserialize, Serialize};

use super::scratch;
use crate::gpu::mps::{self, Control, Signaller};
use crate::process::{self, tree};

#[derive(Debug, Serialize, Deserialize)]
pub enum CleanupItem {
    /// End the processes whose mark has this prefix.
    Processes(String),
    /// Quit the MPS daemon with this directory and process id.
    Daemon(PathBuf, u32),
    Scratch(PathBuf),
}

/// Dropping it starts the cleanup, and waits until that is done.
pub struct Cleanup(Child);

impl Cleanup {
    pub fn start() -> io::Result<Self> {
        let mut command = process::internal("cleanup");
        // A reader of the agent's output would wait for any other process that kept it open.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().map(Self)
    }

    pub fn register(&self, item: &CleanupItem) {
        if let (Some(mut pipe), Ok(line)) = (self.0.stdin.as_ref(), serde_json::to_string(item)) {
            let _ = pipe.write_all(format!("{line}\n").as_bytes());
        }
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// `ktune-slurm internal cleanup`.
pub fn cleanup_main() -> io::Result<()> {
    // It must survive any signal that is sent to the agent's process group or to the whole step.
    SigSet::from_iter(process::INTERRUPTIONS).thread_block()?;
    let _ = nix::unistd::setsid();

    let (mut marks, mut daemons, mut directories) = (Vec::new(), Vec::new(), Vec::new());
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(CleanupItem::Processes(mark)) => marks.push(mark),
            Ok(CleanupItem::Daemon(directory, pid)) => {
                daemons.retain(|(earlier, _)| *earlier != directory);
                daemons.push((directory, pid));
            }
            Ok(CleanupItem::Scratch(directory)) => {
                if let Some(parent) = directory.parent().map(PathBuf::from) {
                    let _ =
                        thread::Builder::new().spawn(move || scratch::remove_abandoned(&parent));
                }
                directories.push(directory);
            }
            Err(_) => {}
        }
    }

    daemons.retain(|(directory, _): &(PathBuf, u32)| directory.exists());
    let mut signaller = Signaller::new(daemons.iter().map(|(directory, _)| Control::at(directory)));
    for mark in marks {
        signaller.kill_all(|| tree::marked(&mark, None));
    }
    thread::scope(|scope| {
        for (directory, pid) in &daemons {
            scope.spawn(|| mps::clean_up(directory, *pid));
        }
        for directory in directories {
            let _ = fs::remove_dir_all(directory);
        }
    });
    Ok(())
}

//! The signals by which Slurm, or a user, ends a run.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    /// USR1: the allocation ends soon.
    EndIsNear,
    /// INT, TERM or HUP: a KILL may follow within seconds.
    Terminate,
}

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// None under `nohup`, where a run is meant to outlive its terminal.
    hangup: Option<Signal>,
    warning: Signal,
}

impl Signals {
    /// Needs a runtime. From here on, none of these signals kills the process.
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: (!ignores_hangups()).then(|| signal(SignalKind::hangup())).transpose()?,
            warning: signal(SignalKind::user_defined1())?,
        })
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Notice {
        tokio::select! {
            biased;
            _ = self.interrupt.recv() => Notice::Terminate,
            _ = self.terminate.recv() => Notice::Terminate,
            Some(()) = async { self.hangup.as_mut()?.recv().await } => Notice::Terminate,
            _ = self.warning.recv() => Notice::EndIsNear,
        }
    }
}

fn ignores_hangups() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_none_or(|mask| mask >> (libc::SIGHUP - 1) & 1 == 1)
}

/// Whether Slurm may send a step's signals to the tasks' descendants, even in another process
/// group. This reads the node's config files, because a query from every node would overload the
/// controller.
pub fn signals_descendants() -> bool {
    let main = env::var_os("SLURM_CONF").map_or("/etc/slurm/slurm.conf".into(), PathBuf::from);
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    !spares_descendants(&read(&main), &read(&main.with_file_name("cgroup.conf")))
}

/// True only if the files say so explicitly: a missing setting may be in an included file.
fn spares_descendants(slurm_conf: &str, cgroup_conf: &str) -> bool {
    match setting(slurm_conf, "ProctrackType").as_deref() {
        Some("proctrack/pgid") => true,
        Some("proctrack/cgroup") => {
            setting(cgroup_conf, "SignalChildrenProcesses").is_none_or(|value| value == "no")
        }
        _ => false,
    }
}

/// The setting's value in lower case. If it is set several times, the last value counts.
fn setting(conf: &str, key: &str) -> Option<String> {
    let pairs = conf.lines().filter_map(|line| line.split('#').next()?.split_once('='));
    let (_, value) = pairs.rev().find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
    Some(value.trim().to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descendants_count_as_spared_only_where_the_configuration_says_so() {
        let cgroup = "#ProctrackType=proctrack/linuxproc\nproctracktype = proctrack/cgroup # ours";
        assert!(spares_descendants(cgroup, ""));
        assert!(spares_descendants(cgroup, "SignalChildrenProcesses=no"));
        assert!(!spares_descendants(cgroup, "ConstrainCores=yes\nSignalChildrenProcesses=Yes"));
        assert!(spares_descendants("ProctrackType=proctrack/pgid", ""));
        assert!(!spares_descendants("ProctrackType=proctrack/linuxproc", ""));
        assert!(!spares_descendants("Include site.conf", ""));
    }
}

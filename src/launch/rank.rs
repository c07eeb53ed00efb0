//! What each rank does besides the driver: it runs an agent, or waits for the node's agents.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use nix::sys::signal::{SigHandler, signal};

use super::connect_info::{self, ConnectInfo};
use super::local_ranks::LocalRanks;
use super::{LaunchError, Settings, node_name};
use crate::agent::{self, AgentEnd, AgentError, AgentSettings, Cleanup, CleanupItem};
use crate::process::{INTERRUPTIONS, deadline};
use crate::protocol::{Key, KeyError};
use crate::slurm::rendezvous::{NoKey, Note, Places};
use crate::slurm::{SlurmContext, Step};

/// What an agent needs to connect to a driver.
pub struct Call {
    pub addresses: Vec<String>,
    pub key: Key,
    /// The driver is rank 0 of this process's step, and expects its ranks.
    pub same_step: bool,
    /// Rank 0 passes the messages on to a driver that may be in another process.
    pub is_proxied: bool,
    pub is_series: bool,
    pub cache_dir: Option<PathBuf>,
    pub connect_timeout: Duration,
}

impl Call {
    pub fn within_step(
        connect_info: &ConnectInfo,
        key: &Key,
        context: &SlurmContext,
        settings: &Settings,
    ) -> Self {
        let beside_driver = context.step().is_none_or(|step| step.local_ranks.contains(&0));
        Self {
            addresses: connect_info.addresses(beside_driver),
            key: key.for_this_driver(),
            same_step: true,
            is_series: settings.is_series,
            is_proxied: false,
            cache_dir: None,
            connect_timeout: settings.connect_timeout,
        }
    }

    pub fn local_ranks(&self, context: &SlurmContext) -> Result<LocalRanks, LaunchError> {
        let local_ranks = LocalRanks::gather(context, &self.key)
            .map_err(|error| LaunchError::Io("meet the other tasks on this node", error))?;
        if let Some(step) = context.step().filter(|_| self.same_step && local_ranks.all_came) {
            Places::of(step).clear_node();
        }
        Ok(local_ranks)
    }

    /// Returns when this node has no more to do.
    pub fn answer(
        self,
        context: &SlurmContext,
        mut local_ranks: LocalRanks,
    ) -> Result<AgentEnd, LaunchError> {
        let Some((ranks, share)) = local_ranks.resources.take() else {
            // Slurm signals every task. Ignore that, because this rank's exit could end the step.
            let has_driver = self.same_step && context.step().is_none_or(|step| step.rank == 0);
            for drain in INTERRUPTIONS.into_iter().filter(|_| !has_driver) {
                // SAFETY: no handler is installed, and none is replaced.
                let _ = unsafe { signal(drain, SigHandler::SigIgn) };
            }
            local_ranks.stand_by();
            return Ok(AgentEnd::Stopped);
        };
        let node = node_name(context);
        let series = self.is_series.then(start_series).transpose();
        let series = series.map_err(|error| LaunchError::Io("start a process", error))?;
        let settings = AgentSettings {
            series_mark: series.as_ref().map(|(mark, _)| mark.clone()),
            addresses: self.addresses,
            key: self.key,
            node: node.clone(),
            is_in_driver: self.same_step && !self.is_proxied && ranks.contains(&0),
            ranks: if self.same_step { ranks } else { Vec::new() },
            share,
            connect_timeout: self.connect_timeout,
            cache_dir: self.cache_dir,
        };
        loop {
            match agent::run(&settings) {
                Ok(AgentEnd::Stopped) | Err(AgentError::Lost { .. }) if self.is_series => {}
                // The script may catch the interruption, and go on.
                Ok(AgentEnd::Signalled) if self.is_series && settings.is_in_driver => {}
                end => return end.map_err(|error| LaunchError::Agent(node, error)),
            }
        }
    }
}

/// A mark for processes that serve all calls of a script, and the cleanup that ends them.
fn start_series() -> io::Result<(String, Cleanup)> {
    let number = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    let (mark, cleanup) = (format!("{number:x}."), Cleanup::start()?);
    cleanup.register(&CleanupItem::Processes(mark.clone()));
    Ok((mark, cleanup))
}

pub fn serve_step(
    context: &SlurmContext,
    step: &Step,
    settings: &Settings,
) -> Result<(), LaunchError> {
    if settings.reads_input {
        // Discard the input. srun copies it to every rank, and blocks rank 0's if another does not
        // read.
        let _ = thread::Builder::new().spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    }
    let (places, limit) = (Places::of(step), settings.connect_timeout);
    let note = places.wait::<ConnectInfo>(limit);
    let Note { body: connect_info, key } =
        note.map_err(|error| LaunchError::NoWord(node_name(context), error))?;
    let addresses = connect_info.addresses(step.local_ranks.contains(&0));
    let key = match places.key(key, step.rank, limit, || connect_info::is_closed(&addresses)) {
        Ok(Some(key)) => serde_json::from_slice(&key)
            .map_err(|error| LaunchError::Io("read the key from rank 0", error.into()))?,
        Ok(None) => lasting_key(&settings.key_path()?)?,
        Err(error) => {
            places.clear_node();
            return match error {
                NoKey::TooLate => Ok(()),
                error => Err(LaunchError::NoKey(node_name(context), error)),
            };
        }
    };
    let call = Call::within_step(&connect_info, &key, context, settings);
    let local_ranks = call.local_ranks(context)?;
    let all_came = local_ranks.all_came;
    let served = call.answer(context, local_ranks);
    if all_came {
        // sbcast may have delivered the note after it was read from a shared directory.
        places.clear_node();
    }
    served.map(drop)
}

pub fn serve_remote(
    context: &SlurmContext,
    addresses: &[String],
    key: Key,
    cache_dir: Option<PathBuf>,
    settings: &Settings,
) -> Result<AgentEnd, LaunchError> {
    let connect_timeout = settings.connect_timeout;
    let call = Call {
        addresses: addresses.into(),
        key,
        same_step: false,
        is_series: false,
        is_proxied: false,
        cache_dir,
        connect_timeout,
    };
    let local_ranks = call.local_ranks(context)?;
    call.answer(context, local_ranks)
}

/// Reads the key file. Waits up to 2 s for it, because a new driver may not have written it yet.
pub fn lasting_key(path: &Path) -> Result<Key, KeyError> {
    deadline::wait(Duration::from_secs(2), || path.exists());
    Key::read(path)
}

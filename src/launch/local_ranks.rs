//! Connects the ranks that Slurm started on one node, so that they can divide its resources.
//!
//! The first rank to bind an abstract socket (which leaves no file) is the host. Each other rank
//! sends its GPUs and cores, and learns whether it runs an agent, and with which resources. Ranks
//! without an agent wait until the agents have ended, because a task that exits early makes `srun
//! --wait` kill the step.

use std::io::{self, BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::SigSet;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{AccessFlags, access, geteuid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::resources::{self, AgentResources, Holding, RankResources};
use crate::gpu::Share;
use crate::process::tree::confine;
use crate::protocol::Key;
use crate::slurm::{SlurmContext, Step};

/// How long to wait for the node's other ranks. Slurm starts them together.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct LocalRanks {
    /// The ranks that this rank's agent represents, and its resources. `None` if it runs no agent.
    pub resources: Option<(Vec<u32>, Share)>,
    pub all_came: bool,
    /// Sockets that close when other ranks exit. A rank without an agent waits for them all.
    awaited: Vec<UnixStream>,
    _waiting_ranks: Vec<UnixStream>,
}

impl LocalRanks {
    /// Also sets the calling thread's affinity, which children inherit, to all its agent's cores.
    pub fn gather(context: &SlurmContext, key: &Key) -> io::Result<Self> {
        let mut share = super::share(context);
        let Some(step) = context.step().filter(|step| step.local_ranks.len() > 1) else {
            let resources = Some((vec![context.step().map_or(0, |step| step.rank)], share));
            return Ok(Self { resources, all_came: true, awaited: vec![], _waiting_ranks: vec![] });
        };
        let offer = RankResources {
            rank: step.rank,
            gpus: share.entries().map(|names| names.into_iter().map(String::from).collect()),
            devices: usable_devices(),
            cores: share.cores.clone(),
            core_count: share.core_count,
        };
        let purpose =
            format!("ktune-slurm local ranks {} {:?}", step.name, step.local_ranks.first());
        let address = SocketAddr::from_abstract_name(key.derive_name(&purpose))?;
        let gpus = std::env::var("SLURM_GPUS_ON_NODE").ok().and_then(|count| count.parse().ok());
        let holding = Holding { cpus: context.job().and_then(|job| job.cpus_on_node), gpus };
        let (resources, mut local_ranks) = match UnixListener::bind_addr(&address) {
            Ok(listener) => host(listener, offer, step, holding)?,
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => visit(&address, &offer)?,
            Err(error) => return Err(error),
        };
        local_ranks.resources = resources.map(|resources| {
            share.visible = resources.gpus.map(|names| names.join(","));
            // Slurm binds each task to its own cores, but lets it move to any of the step's.
            confine(0, &resources.cores);
            share.cores = Share::of_process().cores;
            share.core_count = resources.core_count.min(share.cores.len()).max(1);
            let (part, whole) = (resources.ranks.len() as u64, step.local_ranks.len() as u64);
            share.memory = share.memory.map(|bytes| bytes / whole * part);
            share.first_gpu = resources.first_gpu;
            (resources.ranks, share)
        });
        Ok(local_ranks)
    }

    /// Returns when the node's agents have ended.
    pub fn stand_by(self) {
        for mut stream in self.awaited {
            let _ = io::copy(&mut stream, &mut io::sink());
        }
    }
}

fn host(
    listener: UnixListener,
    own: RankResources,
    step: &Step,
    holding: Holding,
) -> io::Result<(Option<AgentResources>, LocalRanks)> {
    let (arrive, arrivals) = mpsc::channel();
    thread::Builder::new().name("local-ranks".into()).spawn(move || {
        // Leave signals to the thread that knows whether this rank runs an agent.
        let _ = SigSet::all().thread_block();
        let mut latecomers = Vec::new();
        for stream in listener.incoming().map_while(Result::ok).filter(is_ours) {
            if let Ok(offer) = read::<RankResources>(&stream)
                && let Err(mpsc::SendError((_, stream))) = arrive.send((offer, stream))
            {
                let _ = write(&stream, &None::<AgentResources>);
                latecomers.push(stream);
            }
        }
    })?;
    let deadline = Instant::now() + PATIENCE;
    let next = || arrivals.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
    let others: Vec<_> = std::iter::from_fn(next).take(step.local_ranks.len() - 1).collect();
    drop(arrivals);

    let offers: Vec<_> = others.iter().map(|(offer, _)| offer.clone()).chain([own]).collect();
    let resources_by_rank = resources::divide(&offers, holding);
    let resources_of =
        |rank| resources_by_rank.iter().find(|resources| resources.ranks.first() == Some(&rank));
    let (mut awaited, mut waiting) = (Vec::new(), Vec::new());
    for (offer, stream) in others {
        let resources = resources_of(offer.rank);
        let _ = write(&stream, &resources);
        if resources.is_some() { &mut awaited } else { &mut waiting }.push(stream);
    }
    let all_came = offers.len() == step.local_ranks.len();
    let local_ranks = LocalRanks { resources: None, all_came, awaited, _waiting_ranks: waiting };
    Ok((resources_of(step.rank).cloned(), local_ranks))
}

fn visit(
    address: &SocketAddr,
    offer: &RankResources,
) -> io::Result<(Option<AgentResources>, LocalRanks)> {
    // The host may have bound the socket but not be listening yet.
    let deadline = Instant::now() + PATIENCE;
    let stream = loop {
        match UnixStream::connect_addr(address) {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(2)),
            connected => break connected?,
        }
    };
    if !is_ours(&stream) {
        return Err(io::Error::other("another user owns the socket that connects them"));
    }
    // If the host closes the connection, the run has ended.
    let resources = write(&stream, offer).and_then(|()| read(&stream)).unwrap_or(None);
    Ok((
        resources,
        LocalRanks {
            resources: None,
            all_came: false,
            awaited: vec![stream],
            _waiting_ranks: vec![],
        },
    ))
}

fn is_ours(stream: &UnixStream) -> bool {
    getsockopt(stream, sockopt::PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}

fn write(mut stream: &UnixStream, value: &impl Serialize) -> io::Result<()> {
    stream.write_all(format!("{}\n", serde_json::to_string(value)?).as_bytes())
}

fn read<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// `access` obeys the control group's device rules, and wakes no GPU as opening one would.
fn usable_devices() -> Vec<String> {
    let of_vendor = |directory: &str, prefix: &str| {
        let mut found: Vec<(u32, String)> = Vec::new();
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            if let Some(name) = entry.file_name().to_str()
                && let Some(Ok(number)) = name.strip_prefix(prefix).map(str::parse)
                && access(&entry.path(), AccessFlags::R_OK | AccessFlags::W_OK).is_ok()
            {
                found.push((number, name.into()));
            }
        }
        found.sort();
        found.into_iter().map(|(_, name)| name)
    };
    // The files in /dev/nvidia-caps distinguish MIG instances.
    let whole = of_vendor("/dev", "nvidia").chain(of_vendor("/dev/dri", "renderD"));
    whole.chain(of_vendor("/dev/nvidia-caps", "nvidia-cap")).collect()
}

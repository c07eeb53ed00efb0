//! The agent's life: connect, be briefed, set up, work, and connect again if the link breaks.

use std::io;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::data_files::{FileFetcher, Part};
use super::event_loop::EventLoop;
use super::node::Node;
use super::{AgentEnd, AgentError, AgentSettings};
use crate::protocol::{ConnectError, Hello, RunSetup, ToAgent, ToDriver, Uplink};
use crate::slurm::Signals;

/// Keeps an agent from spinning against a driver that drops it at once.
const REJOIN_PAUSE: Duration = Duration::from_millis(100);

/// Why one link's work is over.
pub enum SessionEnd {
    Ended(AgentEnd),
    Lost(String),
}

/// Seconds since the driver started.
#[derive(Clone, Copy)]
pub struct Clock {
    set_at: Instant,
    set_to: f64,
}

impl Clock {
    pub fn now(self) -> f64 {
        self.set_to + self.set_at.elapsed().as_secs_f64()
    }

    pub fn instant(self, time: f64) -> Instant {
        self.set_at + Duration::try_from_secs_f64(time - self.set_to).unwrap_or_default()
    }
}

struct Attendance<'a> {
    settings: &'a AgentSettings,
    signals: Signals,
    instance: u64,
    node: Option<Node>,
    /// How long to try once the present link breaks; none until it has been briefed.
    rejoin: Option<Duration>,
}

pub async fn join(settings: &AgentSettings) -> Result<AgentEnd, AgentError> {
    let instance = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    let hello = Hello { node: settings.node.clone(), ranks: settings.ranks.clone(), instance };
    let signals = Signals::listen()?;
    let mut attendance = Attendance { settings, signals, instance, node: None, rejoin: None };
    let (mut since, mut patience) = (Instant::now(), settings.connect_timeout);
    let mut loss = None;
    loop {
        let left = patience.saturating_sub(since.elapsed());
        let connected = tokio::select! {
            link = Uplink::connect(&settings.addresses, &settings.key, hello.clone(), left) => link,
            _ = attendance.signals.next() => return Ok(AgentEnd::Signalled),
        };
        let mut uplink = match (connected, loss) {
            (Ok(uplink), _) => uplink,
            (Err(ConnectError::Gone(_)), None) => return Ok(AgentEnd::Stopped),
            // The driver's own exit speaks for the step, and it may have finished without us.
            (Err(ConnectError::Gone(_)), _) if !settings.ranks.is_empty() => {
                return Ok(AgentEnd::Stopped);
            }
            (Err(error), None) => return Err(AgentError::Connect(error)),
            (Err(rejoining), Some(why)) => return Err(AgentError::Lost { why, rejoining }),
        };
        let (Ok(session_end) | Err(session_end)) = attendance.serve(&mut uplink).await;
        match session_end {
            SessionEnd::Ended(end) => {
                uplink.close().await;
                return Ok(end);
            }
            SessionEnd::Lost(why) => {
                tracing::debug!("lost the driver: {why}");
                loss = Some(why);
            }
        }
        if let Some(rejoin) = attendance.rejoin.take() {
            (since, patience) = (Instant::now(), rejoin);
        }
        drop(uplink);
        sleep(REJOIN_PAUSE).await;
    }
}

impl Attendance<'_> {
    async fn serve(&mut self, uplink: &mut Uplink) -> Result<SessionEnd, SessionEnd> {
        let run_setup = loop {
            if let ToAgent::RunSetup(run_setup) = listen(uplink, &mut self.signals).await? {
                break *run_setup;
            }
        };
        let clock = Clock { set_at: Instant::now(), set_to: run_setup.clock };
        self.rejoin = Some(Duration::try_from_secs_f64(run_setup.rejoin).unwrap_or_default());
        let mut early = Vec::new();
        let node = match self.node.take().filter(|node| node.run_setup.run == run_setup.run) {
            Some(node) => Ok(node),
            None => self.set_up(run_setup, uplink, &mut early).await?,
        };
        // Rank 0's agent is a thread of the driver, so neither can be stopped without the other.
        let leased = (!self.settings.ranks.contains(&0)).then_some(&*uplink);
        match node.and_then(|node| EventLoop::new(self.node.insert(node), clock, leased)) {
            Ok(shell) => Ok(shell.work(uplink, &mut self.signals, early).await),
            Err(why) => {
                uplink.send(ToDriver::Unable(why));
                loop {
                    listen(uplink, &mut self.signals).await?;
                }
            }
        }
    }

    /// What the driver says meanwhile, other than parts of files, goes to `early`.
    async fn set_up(
        &mut self,
        run_setup: RunSetup,
        uplink: &mut Uplink,
        early: &mut Vec<ToAgent>,
    ) -> Result<Result<Node, String>, SessionEnd> {
        let (requests, mut to_send) = mpsc::unbounded_channel();
        let (deliveries, parts) = mpsc::unbounded_channel();
        let mark = format!("{:x}.", self.instance);
        let fetcher = FileFetcher { requests, parts };
        let mut node = pin!(Node::set_up(self.settings, run_setup, mark, fetcher));
        loop {
            tokio::select! {
                node = &mut node => return Ok(node),
                Some(request) = to_send.recv() => uplink.send(request),
                message = listen(uplink, &mut self.signals) => match message? {
                    ToAgent::FilePart { file, offset, bytes } => {
                        let _ = deliveries.send(Part { file, offset, bytes });
                    }
                    other => early.push(other),
                },
            }
        }
    }
}

/// The driver's next message, while there is no work that an end would have to wait for.
async fn listen(uplink: &mut Uplink, signals: &mut Signals) -> Result<ToAgent, SessionEnd> {
    tokio::select! {
        message = uplink.recv() => match message {
            Ok(ToAgent::Stop) => Err(SessionEnd::Ended(AgentEnd::Stopped)),
            Ok(message) => Ok(message),
            Err(error) => Err(SessionEnd::Lost(error.to_string())),
        },
        _ = signals.next() => {
            uplink.send(ToDriver::Leaving);
            Err(SessionEnd::Ended(AgentEnd::Signalled))
        }
    }
}

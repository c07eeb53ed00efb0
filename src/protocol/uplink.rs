//! An agent's link to its driver.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::timeout;

use super::handshake::Session;
use super::link::{self, LINGER, QUEUE_LENGTH};
use super::{ConnectError, Hello, Key, LinkError, ToAgent, ToDriver, dial};

/// The lease is renewed at most this many times in its length.
const RENEWALS_A_LEASE: u32 = 32;

type Renew = OnceLock<Box<dyn Fn() + Send + Sync>>;

/// A separate thread sends the messages and the heartbeats, even while the agent is blocked.
pub struct Uplink {
    outgoing: mpsc::Sender<ToDriver>,
    incoming: mpsc::Receiver<Result<ToAgent, LinkError>>,
    congested: Arc<Notify>,
    sent: AtomicU64,
    written: watch::Receiver<u64>,
    lease: Duration,
    renew: Weak<Renew>,
}

impl Uplink {
    /// Tries all the addresses (`host:port`) at once, repeatedly until the deadline.
    pub async fn connect(
        addresses: &[String],
        key: &Key,
        hello: Hello,
        deadline: Duration,
    ) -> Result<Self, ConnectError> {
        let (stream, session) = dial::dial(addresses, key, deadline).await?;
        Self::start(stream, session, hello)
            .map_err(|error| ConnectError::Refused(format!(" to start the link's thread: {error}")))
    }

    fn start(stream: TcpStream, session: Session, hello: Hello) -> io::Result<Self> {
        let (stream, lease) = (stream.into_std()?, session.lease);
        let (outgoing, queue) = mpsc::channel(QUEUE_LENGTH);
        let (deliver, incoming) = mpsc::channel(QUEUE_LENGTH);
        let (count, written) = watch::channel(0);
        let congested = Arc::new(Notify::new());
        let (overflow, listener) = (congested.clone(), Arc::new(Renew::new()));
        let renew = Arc::downgrade(&listener);
        let exchange = async move {
            let (mut reader, mut writer) = match TcpStream::from_std(stream) {
                Ok(stream) => link::split(stream, session),
                Err(error) => return drop(deliver.send(Err(error.into())).await),
            };
            // If this fails, the reader reports it.
            let _ = writer.send(&hello).await;
            let mut renewed = Instant::now();
            let mut renew = || {
                if let Some(renew) = listener.get()
                    && renewed.elapsed() > lease / RENEWALS_A_LEASE
                {
                    renewed = Instant::now();
                    renew();
                }
            };
            let reading = async {
                loop {
                    match reader.receive_noting(&mut renew).await {
                        Ok(message) => drop(deliver.send(Ok(message)).await),
                        Err(error) => return error,
                    }
                }
            };
            let error = tokio::select! {
                error = reading => error,
                error = writer.serve(queue, |more| count.send_modify(|all| *all += more)) => error,
                () = overflow.notified() => LinkError::Congested,
            };
            drop((reader, count, listener));
            let _ = deliver.send(Err(error)).await;
        };
        thread::Builder::new().name("uplink".into()).spawn(move || {
            // With no runtime the link ends at once, and `recv` reports it.
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map(|runtime| runtime.block_on(exchange))
        })?;
        Ok(Self { outgoing, incoming, congested, sent: AtomicU64::new(0), written, lease, renew })
    }

    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// `renew` is called on the link's thread while frames arrive from the driver, and must not block. It is
    /// dropped when the link ends.
    pub fn on_renewal(&self, renew: impl Fn() + Send + Sync + 'static) {
        if let Some(listener) = self.renew.upgrade() {
            let _ = listener.set(Box::new(renew));
        }
    }

    /// Queues the message. A broken link loses it, and `recv` reports it.
    pub fn send(&self, message: ToDriver) {
        self.sent.fetch_add(1, Ordering::Relaxed);
        if let Err(mpsc::error::TrySendError::Full(_)) = self.outgoing.try_send(message) {
            self.congested.notify_one();
        }
    }

    /// Ends when all that is queued now has been written, or the link has broken.
    pub fn drained(&self) -> impl Future<Output = ()> + use<> {
        let (mut written, sent) = (self.written.clone(), self.sent.load(Ordering::Relaxed));
        async move { drop(written.wait_for(|&written| written >= sent).await) }
    }

    /// Cancel-safe. After an error the link is dead.
    pub async fn recv(&mut self) -> Result<ToAgent, LinkError> {
        self.incoming.recv().await.unwrap_or(Err(LinkError::Closed))
    }

    /// Writes what is queued, and waits briefly for the driver to have read it.
    pub async fn close(self) {
        let Self { outgoing, mut incoming, .. } = self;
        drop(outgoing);
        let _ = timeout(LINGER, async { while incoming.recv().await.is_some() {} }).await;
    }
}

//! An agent's link to its driver.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};
use tokio::time::timeout;

use super::link::{self, LINGER, QUEUE_LENGTH};
use super::{ConnectError, Hello, Key, LinkError, ToAgent, ToDriver, dial};

/// A task on the caller's runtime moves the messages and the heartbeats.
pub struct Uplink {
    outgoing: mpsc::Sender<ToDriver>,
    incoming: mpsc::Receiver<Result<ToAgent, LinkError>>,
    congested: Arc<Notify>,
    sent: AtomicU64,
    written: watch::Receiver<u64>,
}

impl Uplink {
    /// Tries all the addresses (`host:port`) at once, again and again until the deadline.
    pub async fn connect(
        addresses: &[String],
        key: &Key,
        hello: Hello,
        deadline: Duration,
    ) -> Result<Self, ConnectError> {
        let (stream, session) = dial::dial(addresses, key, deadline).await?;
        let (mut reader, mut writer) = link::split(stream, session);
        // At once, for the driver waits only briefly. If this fails, `recv` says so.
        let _ = writer.send(&hello).await;
        let (outgoing, queue) = mpsc::channel(QUEUE_LENGTH);
        let (deliver, incoming) = mpsc::channel(256);
        let (count, written) = watch::channel(0);
        let congested = Arc::new(Notify::new());
        let overflow = congested.clone();
        tokio::spawn(async move {
            let reading = async {
                loop {
                    match reader.receive().await {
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
            drop((reader, count));
            let _ = deliver.send(Err(error)).await;
        });
        Ok(Self { outgoing, incoming, congested, sent: AtomicU64::new(0), written })
    }

    /// Queues the message. A broken link loses it, and `recv` says so.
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

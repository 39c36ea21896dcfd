//! The connection to a broker, which publishes a message at most once and never late.
//!
//! MQTT clients queue and resend, so this one owns its socket and takes only the packet formats from a
//! library. Everything goes at QoS 0, unretained, in a clean session. It writes in rounds: a batch, then a
//! ping, and nothing more until the answer shows that the broker has read the batch. If that answer has not
//! come by the batch's first deadline, the connection is reset, which empties the socket's buffer.

mod connection;
mod packets;
mod session;
mod settings;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{Instant, timeout},
};

pub use self::{
    connection::{Connection, Refused},
    packets::is_topic,
    settings::{Settings, Version},
};
use crate::{
    adapters::InvalidSetting,
    worker::{Cause, Clock, Setback},
};

/// Publications that may wait for their round. When it is full, `publish` waits, up to its deadline.
const QUEUE: usize = 4096;

/// Hears from the broker. Its methods run on the connection's task, in order, and must not block.
pub trait Listener: Send + Sync {
    /// Asked on each connection and after [`Broker::resubscribe`]. Nothing is published until the broker
    /// has granted them.
    fn subscriptions(&self) -> Subscriptions;

    /// The subscriptions of a new connection are in place.
    fn connected(&self) {}

    fn message(&self, message: Message);

    /// The connection is gone, so nothing is known of any device.
    fn lost(&self);
}

/// Topic filters.
#[derive(Default)]
pub struct Subscriptions {
    pub lasting: Vec<String>,
    /// Subscribed to for a moment, to have their retained messages replayed. The broker may refuse these.
    pub retained_only: Vec<String>,
}

pub struct Message {
    pub topic: String,
    pub payload: Bytes,
    /// Replayed from the broker's store, so of any age.
    pub retained: bool,
    /// MQTT 5 only.
    pub correlation: Option<Bytes>,
    /// If this is before [`Sent::at`], the message is no answer to that publication.
    pub heard: Instant,
}

#[derive(Default)]
pub struct Publication {
    pub topic: String,
    pub payload: Bytes,
    /// This and the fields below reach only devices that speak MQTT 5, as the connection must.
    pub response_topic: Option<String>,
    pub correlation: Option<Bytes>,
    pub user_properties: Vec<(String, String)>,
}

/// A publication that was written, so it may reach the device.
pub struct Sent {
    pub at: Instant,
    taken: oneshot::Receiver<()>,
}

impl Sent {
    /// Ends when the broker has read it, which is only a hand-off, or else as `Unknown`.
    pub async fn taken(self) -> Result<(), Setback> {
        let message = "The connection to the broker was lost just after this was written. Check the device.";
        self.taken.await.map_err(|_| Setback::Unknown(Cause::new("BROKER_LOST", message)))
    }
}

struct Waiting {
    publication: Publication,
    /// On the clock that counts time spent suspended.
    deadline: Duration,
    /// Only a publication whose owner accepts this answer is written.
    verdict: oneshot::Sender<Result<Sent, Setback>>,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Broker {
    queue: mpsc::Sender<Waiting>,
    shared: Arc<Shared>,
}

struct Shared {
    clock: Clock,
    resubscribe: AtomicBool,
    woken: Notify,
}

impl Broker {
    /// Checks the settings. Nothing connects until [`Connection::run`].
    pub fn new(settings: Settings) -> Result<(Self, Connection), InvalidSetting> {
        let (queue, waiting) = mpsc::channel(QUEUE);
        let shared =
            Arc::new(Shared { clock: Clock::boot(), resubscribe: false.into(), woken: Notify::new() });
        Ok((Self { queue, shared: shared.clone() }, Connection::new(settings.check()?, waiting, shared)))
    }

    /// Writes the publication `within` this time, such as `execution.time_to_start()?`, or never. An error
    /// is `NotSent` or `Rejected`, and proves that no byte of it left.
    pub async fn publish(&self, publication: Publication, within: Duration) -> Result<Sent, Setback> {
        let (verdict, mut answer) = oneshot::channel();
        let waiting = Waiting { publication, deadline: self.shared.clock.now() + within, verdict };
        let turn = async {
            self.queue.send(waiting).await.ok()?;
            (&mut answer).await.ok()
        };
        let verdict = timeout(within, turn).await.unwrap_or_else(|_| {
            answer.close();
            answer.try_recv().ok()
        });
        verdict.unwrap_or_else(|| Err(unreachable()))
    }

    /// Brings the subscriptions in line with [`Listener::subscriptions`], before any later publication.
    pub fn resubscribe(&self) {
        self.shared.resubscribe.store(true, Ordering::SeqCst);
        self.shared.woken.notify_one();
    }
}

pub(super) fn unreachable() -> Setback {
    let message = "The broker did not answer in time, so this was not sent. Check the broker.";
    Setback::NotSent(Cause::new("BROKER_UNREACHABLE", message))
}

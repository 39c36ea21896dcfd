//! The gateway to devices that keep a journal of their own, as `docs/native-protocol.md` specifies.
//!
//! A command is published once. Whatever is lost after that is made good by asking the device, which
//! either has the outcome or bars the attempt.

mod down;
mod exchange;
#[cfg(test)]
mod fuzz;
mod hearing;
mod report;
#[cfg(test)]
mod tests;
mod up;
mod waiters;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use self::waiters::Waiters;
pub(crate) use self::{
    down::{About, Command, Deadline, Down},
    report::{Report, Status},
    up::{Greeting, Up, filters, read},
};
use super::broker::{Broker, Connection, Refused};
use crate::{
    adapters::InvalidSetting,
    model::{CommandId, DeviceId, Fence, Presence},
    worker::{Attempt, Devices},
};

/// The first level of every topic.
const ROOT: &str = "actonce";
/// Enough for a whole fleet to connect at once. More are dropped, and the next ping makes up for them.
const CHORES: usize = 1 << 18;
const CHORES_AT_ONCE: usize = 1024;
/// How long a message that never acts may wait for the broker.
const PATIENCE: Duration = Duration::from_secs(5);
/// A device that was named is served after this long, even if it has not been heard from.
const GRACE: Duration = Duration::from_secs(3);

/// A [`crate::worker::Handler`]. Cheap to clone.
#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

struct Shared {
    broker: Broker,
    devices: Devices,
    named: Vec<DeviceId>,
    filters: Vec<String>,
    known: Mutex<HashMap<DeviceId, Known>>,
    greetings: Waiters<DeviceId, Greeting>,
    reports: Waiters<(DeviceId, CommandId, Fence), Report>,
    chores: mpsc::Sender<(DeviceId, Chore)>,
}

#[derive(Default)]
struct Known {
    greeting: Option<Greeting>,
    /// `None` until it is served.
    presence: Option<Presence>,
    /// Attempts to ask about when it is heard from again.
    doubts: Vec<Attempt>,
    /// Whether an unreadable message from it has been logged.
    warned: bool,
}

/// Work that follows from a message, and that the connection's task must not wait for.
enum Chore {
    Ping,
    Acknowledge(CommandId, Fence),
    Settle(Box<Report>),
    AskAgain(Box<Attempt>),
}

/// What must run beside the worker.
pub struct Background {
    shared: Arc<Shared>,
    chores: mpsc::Receiver<(DeviceId, Chore)>,
}

impl Gateway {
    /// Fails if one of these IDs cannot be part of a topic.
    pub fn check(named: &[DeviceId]) -> Result<(), InvalidSetting> {
        filters(named).map(drop)
    }

    /// Serves the `named` devices, or all that announce themselves if there are none.
    pub fn new(
        broker: Broker,
        devices: Devices,
        named: Vec<DeviceId>,
    ) -> Result<(Self, Background), InvalidSetting> {
        let (chores, waiting) = mpsc::channel(CHORES);
        let shared = Arc::new(Shared {
            broker,
            devices,
            filters: filters(&named)?,
            named,
            known: Mutex::default(),
            greetings: Waiters::default(),
            reports: Waiters::default(),
            chores,
        });
        Ok((Self(shared.clone()), Background { shared, chores: waiting }))
    }
}

impl Background {
    /// Runs until it is dropped, unless the broker refuses us.
    pub async fn run(self, connection: Connection) -> Refused {
        let shared = &*self.shared;
        let chores = ReceiverStream::new(self.chores)
            .for_each_concurrent(CHORES_AT_ONCE, |(device, chore)| shared.carry_out(device, chore));
        let latecomers = async {
            // Serving one before its hello would waste the first attempt of a waiting command.
            tokio::time::sleep(GRACE).await;
            shared.named.iter().for_each(|device| shared.devices.serve(device));
        };
        let upkeep = async {
            tokio::join!(chores, latecomers);
            std::future::pending().await
        };
        tokio::select! {
            refused = connection.run(shared) => refused,
            never = upkeep => never,
        }
    }
}

impl Shared {
    fn known(&self) -> MutexGuard<'_, HashMap<DeviceId, Known>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn later(&self, device: &DeviceId, chore: Chore) {
        let _ = self.chores.try_send((device.clone(), chore));
    }

    /// For a message that never acts, and whose loss is made good later.
    async fn tell(&self, device: &DeviceId, message: Down<'_>) {
        let _ = self.broker.publish(message.to(device), PATIENCE).await;
    }

    async fn carry_out(&self, device: DeviceId, chore: Chore) {
        match chore {
            Chore::Ping => self.tell(&device, Down::Ping).await,
            Chore::Acknowledge(id, fence) => {
                self.tell(&device, Down::Ack(About { id: &id, fence, journal: None })).await;
            }
            Chore::Settle(report) => {
                if let Some(outcome) = report.outcome() {
                    self.devices.settle(device, report.id, report.fence, outcome).await;
                }
            }
            Chore::AskAgain(attempt) => self.devices.ask_again(*attempt).await,
        }
    }
}

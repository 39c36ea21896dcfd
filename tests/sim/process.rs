//! A replica's or a worker's life: it can be frozen, killed, or asked to stop.

use std::{
    future::pending,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{
    faults::Fault,
    world::{World, note},
};

#[derive(Default)]
pub struct Process {
    pub name: String,
    pub asked_to_stop: CancellationToken,
    pub killed: CancellationToken,
    freezes: AtomicU32,
    changed: Notify,
}

impl Process {
    pub fn start(world: &World, name: String) -> Arc<Self> {
        note!(world, "{name} starts");
        let process = Arc::new(Self { name, ..Self::default() });
        let processes = &mut world.state().processes;
        processes.retain(|other| !other.killed.is_cancelled());
        processes.push(process.clone());
        process
    }

    pub async fn freeze(&self, span: Duration) {
        self.freezes.fetch_add(1, Relaxed);
        tokio::time::sleep(span).await;
        self.freezes.fetch_sub(1, Relaxed);
        self.changed.notify_waiters();
    }

    /// Waits out a freeze. Once the process is dead, it never ends.
    pub async fn awake(&self) {
        while self.freezes.load(Relaxed) > 0 || self.killed.is_cancelled() {
            self.changed.notified().await;
        }
    }

    /// A place at which it may crash.
    pub async fn step(&self, world: &World, place: &str) {
        if world.strikes(Fault::CrashAtAStep, 2) {
            note!(world, "{} crashes {place}", self.name);
            self.killed.cancel();
            pending::<()>().await;
        }
    }

    /// Runs `work` only while the process does. `None` if it is killed first.
    pub async fn host<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut thawed) = (pin!(work), pin!(self.changed.notified()));
        let unless_frozen = std::future::poll_fn(|context| {
            while thawed.as_mut().poll(context).is_ready() {
                thawed.set(self.changed.notified());
            }
            if self.freezes.load(Relaxed) > 0 {
                std::task::Poll::Pending
            } else {
                work.as_mut().poll(context)
            }
        });
        tokio::select! {
            biased;
            () = self.killed.cancelled() => None,
            done = unless_frozen => Some(done),
        }
    }
}

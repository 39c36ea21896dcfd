//! Keeps one real engine running, and starts another when it ends.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use actonce::{
    api::Home,
    auth::Tokens,
    automation::Automation,
    engine::{self, Engine, Options, Store},
    model::Fleet,
    postgres::Postgres,
};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::{connection::Connection, memory::Memory, process::Process, world::World};

/// Nobody here has a token, so this never connects.
static TOKENS: LazyLock<Tokens> = LazyLock::new(|| {
    Tokens::new(Arc::new(Postgres::new("postgres://nobody@%2Fnonexistent/none?sslmode=disable").unwrap())).0
});

pub struct Replica {
    pub process: Arc<Process>,
    pub home: Home,
    /// A deploy waits for these.
    pub calls: TaskTracker,
}

impl Replica {
    pub fn engine(&self) -> &Engine {
        &self.home.engine
    }
}

pub async fn keep_running(world: Arc<World>, slot: u64) {
    for life in 0.. {
        let process = Process::start(&world, format!("replica-{slot}.{life}"));
        let store = Arc::new(Memory(Connection { world: world.clone(), process: process.clone() }));
        let replica =
            engine::Replica { id: Uuid::from_u64_pair(slot, life), name: process.name.as_str().into() };
        let starting = async {
            store.open(&Fleet::trusted(Fleet::DEFAULT), None).await?;
            Engine::start(store.clone(), Options { replica, history_retention: None }).await
        };
        if let Some(Ok(engine)) = process.host(starting).await {
            let home = Home {
                engine: engine.clone(),
                automation: Automation::start(engine.clone(), store),
                tokens: TOKENS.clone(),
            };
            let replica = Arc::new(Replica { process: process.clone(), home, calls: TaskTracker::new() });
            world.state().replicas.push(replica.clone());
            let close_port = || world.state().replicas.retain(|other| !Arc::ptr_eq(other, &replica));
            let serving = async {
                process.asked_to_stop.cancelled().await;
                close_port();
                engine.drain();
                replica.calls.close();
                let _ = timeout(Duration::from_secs(10), replica.calls.wait()).await;
                engine.stop().await;
            };
            if process.host(serving).await.is_none() {
                close_port();
                // Nothing that a dead process does gets out, so this only ends its tasks.
                tokio::spawn(async move { engine.stop().await });
            }
        }
        process.killed.cancel();
        sleep(world.millis(5..=400)).await;
    }
}

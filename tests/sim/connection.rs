//! A replica's way to the database, where statements are delayed, fail, lose their replies or run late.

use std::{sync::Arc, time::Duration};

use actonce::engine::{StoreError, StoreResult};
use tokio::time::{sleep, timeout};

use crate::{
    faults::Fault,
    memory::{Call, Route, Statement, Tables},
    process::Process,
    world::{World, note},
};

/// A run that makes more than this many is spinning.
const STATEMENTS: u64 = 200_000;

#[derive(Clone)]
pub struct Connection {
    pub world: Arc<World>,
    pub process: Arc<Process>,
}

impl Connection {
    async fn there(&self) -> StoreResult<()> {
        self.process.awake().await;
        self.world.latency().await;
        let is_down = {
            let mut state = self.world.state();
            state.statements += 1;
            (state.statements != STATEMENTS).then(|| self.world.clock.now() < state.database_down_until)
        };
        if is_down.expect("A replica is spinning.") || self.world.strikes(Fault::FailedStatement, 3) {
            self.process.awake().await;
            return Err(StoreError::Unavailable("no connection".into()));
        }
        Ok(())
    }

    async fn back<T>(&self, call: Call, answer: Option<StoreResult<T>>) -> StoreResult<T> {
        self.world.latency().await;
        self.process.awake().await;
        let is_down = self.world.clock.now() < self.world.state().database_down_until;
        let chance = if call == Call::Write { 8 } else { 1 };
        match answer.filter(|_| !is_down && !self.world.strikes(Fault::LostReply, chance)) {
            Some(answer) => answer,
            None if call == Call::Write => Err(StoreError::ReplyLost("no reply".into())),
            None => Err(StoreError::Unavailable("no reply".into())),
        }
    }

    fn commit<T>(&self, statement: Statement<T>) -> StoreResult<T> {
        let world = &self.world;
        world.stirred.notify_waiters();
        world.database.run(|tables| {
            let before = tables.fleet(&world.fleet).log.len();
            let answer = statement(tables);
            for entry in tables.fleet(&world.fleet).log[before..].iter().flat_map(|page| &page.entries) {
                for it in &entry.transitions {
                    let (name, id, reason) = (&self.process.name, &entry.command_id, &it.cause.reason);
                    note!(world, "{name} commits {id} #{} {} effect={} {reason}", it.step, it.to, it.effect);
                }
            }
            answer
        })
    }
}

impl Route for Connection {
    async fn look<T: Send>(
        &self,
        call: Call,
        statement: impl FnOnce(&mut Tables) -> T + Send,
    ) -> StoreResult<T> {
        // Most of a run's work would be polls that find nothing, so most runs have a database that is slow to answer those.
        if call == Call::Poll && self.world.state().holds_polls {
            let _ = timeout(Duration::from_millis(200), self.world.stirred.notified()).await;
        }
        self.there().await?;
        let answer = self.world.database.run(statement);
        self.back(call, Some(Ok(answer))).await
    }

    async fn change<T: Send + 'static>(&self, call: Call, statement: Statement<T>) -> StoreResult<T> {
        self.there().await?;
        if self.world.strikes(Fault::LateCommit, 5) {
            let (connection, delay) = (self.clone(), self.world.millis(1..=400));
            self.world.errands.spawn(async move {
                sleep(delay).await;
                drop(connection.commit(statement));
            });
            return self.back(call, None).await;
        }
        self.process.step(&self.world, "before a commit").await;
        let answer = self.commit(statement);
        self.process.step(&self.world, "after a commit").await;
        self.back(call, Some(answer)).await
    }
}

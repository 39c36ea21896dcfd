//! Pretend devices, each with one of the habits of real ones. Their state lasts until `dev` stops.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use serde_json::json;
use tokio::sync::Mutex;

use crate::{
    model::{Presence, json::Object},
    worker::{Cause, Execution, Handler, Outcome, Setback, Succeeded, Update},
};

/// Takes a desired state, and reports the state that it is in.
pub struct Lamp(Mutex<Object>);

impl Default for Lamp {
    fn default() -> Self {
        Self(Mutex::new(Object::from_iter([("on".into(), json!(false)), ("brightness".into(), json!(100))])))
    }
}

impl Handler for Lamp {
    async fn execute(&self, execution: Execution) -> Outcome {
        understand(&execution, "lamp.set")?;
        let mut state = self.0.lock().await;
        state.extend(execution.params.clone());
        execution.observed(state.clone());
        Ok(Succeeded::replied().result(state.clone()))
    }

    async fn probe(&self, update: Update) {
        update.presence(Presence::Online).state(self.0.lock().await.clone()).send();
    }
}

/// Counts its openings, so that a repeat would show.
#[derive(Default)]
pub struct Door(AtomicU32);

impl Handler for Door {
    async fn execute(&self, execution: Execution) -> Outcome {
        understand(&execution, "door.open")?;
        Ok(Succeeded::replied().result(json!({ "times_opened": self.0.fetch_add(1, Ordering::Relaxed) + 1 })))
    }

    async fn probe(&self, update: Update) {
        update.presence(Presence::Online).send();
    }
}

/// Always pours, and loses every second answer. Its count shows an operator what happened.
#[derive(Default)]
pub struct Dispenser(AtomicU32);

impl Handler for Dispenser {
    async fn execute(&self, execution: Execution) -> Outcome {
        understand(&execution, "dispenser.pour")?;
        let cups = self.0.fetch_add(1, Ordering::Relaxed) + 1;
        execution.probe_afterwards();
        if cups.is_multiple_of(2) {
            let message = "The dispenser took the command, and then did not answer.";
            return Err(Setback::Unknown(Cause::new("ANSWER_LOST", message)));
        }
        Ok(Succeeded::replied().result(json!({ "cups_poured": cups })))
    }

    async fn probe(&self, update: Update) {
        let state = Object::from_iter([("cups_poured".into(), json!(self.0.load(Ordering::Relaxed)))]);
        update.presence(Presence::Online).state(state).send();
    }
}

/// Sleeps until it is woken, and again when it has been idle for a while.
#[derive(Default)]
pub struct TvBox {
    /// `None` while it is asleep.
    last_used: Mutex<Option<Instant>>,
}

impl TvBox {
    const WAKING: Duration = Duration::from_secs(1);
    const IDLE: Duration = Duration::from_secs(30);
}

impl Handler for TvBox {
    async fn execute(&self, execution: Execution) -> Outcome {
        let mut last_used = self.last_used.lock().await;
        execution.probe_afterwards();
        if execution.type_name.as_str() == "box.wake" {
            tokio::time::sleep(Self::WAKING).await;
            *last_used = Some(Instant::now());
            return Ok(Succeeded::replied());
        }
        understand(&execution, "box.key")?;
        if last_used.is_none() {
            return Err(Setback::NotSent(Cause::new("ASLEEP", "The TV box is asleep.")));
        }
        *last_used = Some(Instant::now());
        Ok(Succeeded::replied().result(json!({ "pressed": execution.params.get("key") })))
    }

    async fn probe(&self, update: Update) {
        let mut last_used = self.last_used.lock().await;
        last_used.take_if(|time| time.elapsed() > Self::IDLE);
        update.presence(Presence::Online).asleep(last_used.is_none()).send();
    }
}

fn understand(execution: &Execution, known: &str) -> Result<(), Setback> {
    if execution.type_name.as_str() == known {
        return Ok(());
    }
    let message = format!("This device cannot do {}. Send it {known}.", execution.type_name);
    Err(Setback::Rejected(Cause::new("UNSUPPORTED_TYPE", message).replied()))
}

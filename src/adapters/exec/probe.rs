//! Asks the probe program how a device is.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::sleep;

use super::{
    Program,
    group::{Exit, Group, StartError},
};
use crate::{
    model::{Presence, json::Object},
    worker::Update,
};

const DELAYED_AFTER: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(10);

/// Strict, because a misspelt `cached` would let old state confirm a command.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Printed {
    presence: Presence,
    #[serde(default)]
    asleep: bool,
    #[serde(default)]
    state: Object,
    #[serde(default)]
    cached: bool,
}

pub async fn run(program: &Program, update: Update) {
    match read(program, &update).await {
        Ok(Printed { presence, asleep, state, cached }) => {
            update.presence(presence).asleep(asleep).state(state).cached(cached).send();
        }
        Err(cause) => {
            tracing::warn!(device_id = %update.device_id(), cause, "The probe failed, so presence is unknown.");
            update.presence(Presence::Unknown).send();
        }
    }
}

async fn read(program: &Program, update: &Update) -> Result<Printed, String> {
    let broken = |error: std::io::Error| format!("{program} could not be run: {error}");
    let group = Group::new().map_err(broken)?;
    let running = group
        .start(program.command(update.device_id()), Vec::new())
        .map_err(|(StartError::NotStarted(error) | StartError::Lost(error))| broken(error))?;
    let timed_out = async {
        sleep(DELAYED_AFTER).await;
        update.clone().delayed(true).send();
        sleep(TIMEOUT - DELAYED_AFTER).await;
    };
    let Exit { status, killed, stdout, stderr } = running.wait(timed_out).await.map_err(broken)?;
    group.disband().await;
    if killed {
        return Err(format!("{program} took more than {TIMEOUT:?}"));
    }
    if !status.success() {
        return Err(format!("{program} ended with {status}: {stderr:.200}"));
    }
    serde_json::from_str(&stdout).map_err(|error| {
        format!(
            r#"{program} must print JSON like {{"presence": "online", "state": {{"on": true}}}}: {error}"#
        )
    })
}

//! A server for the MQTT and HTTP workers, which bring their own types.

use std::{fs, ops::Deref, process::Command};

use actonce::wire::json;
use serde_json::Value;
use tempfile::TempDir;

use super::{Database, Process, Server, eventually, pb, scratch, spec_with, start};

pub struct Stock {
    server: Server,
    pub folder: TempDir,
    overrides: String,
    _database: Database,
}

impl Stock {
    /// These devices get deadlines that a loaded machine does not miss.
    pub async fn start(devices: &[&str]) -> Self {
        let (database, server) = start("").await;
        let mut stock = Self { server, folder: scratch(), overrides: String::new(), _database: database };
        for device in devices {
            stock
                .adjust(device, r#"dispatch_timeout = "5m", ack_timeout = "5m", execution_timeout = "5m""#)
                .await;
        }
        stock
    }

    pub async fn adjust(&mut self, device: &str, settings: &str) {
        self.overrides += &format!("[[overrides]]\nmatch.device = {device:?}\nset = {{ {settings} }}\n");
        self.server.apply(&self.overrides).await;
    }

    /// For a command that is meant to go unconfirmed.
    pub async fn give_up_soon(&mut self, device: &str) {
        self.adjust(device, r#"execution_timeout = "3s", max_attempts = 1"#).await;
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    /// `actonce worker KIND`, with the folder as its own. `arguments` are split at spaces.
    pub fn worker_command(&self, kind: &str, id: &str, arguments: &str) -> Command {
        let mut command = self.server.command(&["worker", kind, "--id", id, "--journal", id]);
        command.args(arguments.split_whitespace()).current_dir(&self.folder);
        command
    }

    pub fn worker(&self, kind: &str, id: &str, arguments: &str) -> Process {
        Process::spawn(self.worker_command(kind, id, arguments))
    }

    pub async fn send(&self, device: &str, kind: &str, params: Value) -> pb::Command {
        self.outcome_of(spec_with(&uuid::Uuid::new_v4().to_string(), device, kind, params)).await
    }

    pub async fn wait_for_state(&self, device: &str, key: &str, value: Value, cached: bool) {
        eventually(&format!("{device} to show {key} = {value}, cached: {cached}"), async || {
            let found = self.devices().get_device(pb::GetDeviceRequest { device_id: device.into() }).await;
            let state = found.ok()?.into_inner().device?.state;
            state
                .get(key)
                .filter(|it| it.cached == cached && it.value == Some(json::value_to_wire(&value)))
                .map(drop)
        })
        .await;
    }
}

impl Deref for Stock {
    type Target = Server;
    fn deref(&self) -> &Server {
        &self.server
    }
}

pub type Verdict = (pb::State, pb::Effect);

pub const CONFIRMED: Verdict = (pb::State::Succeeded, pb::Effect::Confirmed);
pub const HANDED_OFF: Verdict = (pb::State::Succeeded, pb::Effect::Possible);
pub const IN_DOUBT: Verdict = (pb::State::Unknown, pb::Effect::Possible);
pub const REJECTED: Verdict = (pb::State::Rejected, pb::Effect::None);
pub const NEVER_SENT: Verdict = (pb::State::Expired, pb::Effect::None);

#[track_caller]
pub fn ends(command: pb::Command, verdict: Verdict) -> pb::Command {
    assert_eq!((command.state(), command.effect()), verdict, "{command:?}");
    command
}

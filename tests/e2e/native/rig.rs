//! A server, a gateway, a broker and the example device, whose power can fail at a chosen write.

use std::{fs, process::Command, time::Duration};

use embedded_storage::nor_flash::{ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash};
use serde_json::json;
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

use super::{
    example::{Fallible, door::Door, firmware::Firmware, flash::FileFlash, link},
    relay::{REAL, Relay},
};
use crate::harness::*;

/// `door.lock` gives up on a silent device soon. The others outwait any test.
const CATALOG: &str = r#"
types."door.unlock" = { side_effect = "action", dispatch_timeout = "5m", ack_timeout = "5m", execution_timeout = "5m" }
types."door.open" = { side_effect = "action", dispatch_timeout = "5m", ack_timeout = "5m", execution_timeout = "5m" }
types."door.paint" = { side_effect = "action", dispatch_timeout = "5m", ack_timeout = "5m", execution_timeout = "5m" }
types."door.lock" = { side_effect = "action", dispatch_timeout = "5m", ack_timeout = "5m", execution_timeout = "2s" }
"#;

pub struct Rig {
    pub gateway: Process,
    pub device: Device,
    pub relay: Relay,
    pub mosquitto: Mosquitto,
    pub server: Server,
    _database: Database,
}

impl Rig {
    /// The gateway serves `door-1`, which is the device as seen through the relay.
    pub async fn start() -> Self {
        let rig = Self::start_with(|gateway| _ = gateway.args(["--device", "door-1"])).await;
        rig.server.wait_for_presence("door-1", pb::Presence::Online).await;
        rig
    }

    pub async fn start_with(adjust: impl FnOnce(&mut Command)) -> Self {
        let ((_database, server), mosquitto) =
            tokio::join!(start(CATALOG), Mosquitto::start_with(super::BROKER));
        let relay = Relay::start(mosquitto.url()).await;
        let device = Device::start(mosquitto.url());
        let mut gateway = server.command(&["worker", "mqtt", "--preset", "native", "--id", "gateway"]);
        gateway.args(["--broker", &mosquitto.url(), "--journal"]).arg(device.folder.path().join("journal"));
        adjust(&mut gateway);
        Self { gateway: Process::spawn(gateway), device, relay, mosquitto, server, _database }
    }

    /// Waits until the device says hello with nothing to replay, so that its next write is a new command's.
    pub async fn wait_until_idle(&self) {
        until("the device to have nothing to replay", async || {
            let before = self.relay.ops().len();
            self.relay.send_to_device(&json!({"op": "ping"}));
            self.relay.send_to_device(&json!({"op": "ping"}));
            let answers = async {
                let enough = async || Some(self.relay.ops().split_off(before)).filter(|ops| ops.len() >= 2);
                eventually("two answers", enough).await
            };
            let answers = tokio::time::timeout(Duration::from_millis(500), answers).await;
            answers.is_ok_and(|ops| ops.iter().all(|op| op == "hello"))
        })
        .await;
    }

    pub async fn submit(&self, id: &str, kind: &str) {
        self.server.submit(spec(id, "door-1", kind)).await.unwrap();
    }
}

pub struct Device {
    pub folder: TempDir,
    broker: String,
    task: Option<AbortOnDropHandle<Fallible>>,
}

/// The power fails in a write, counted from 0 since the boot, once this many halves of it are done.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub write: usize,
    pub halves: usize,
}

impl Device {
    pub fn start(broker: String) -> Self {
        let mut device = Self { folder: scratch(), broker, task: None };
        device.power_on(None);
        device
    }

    pub fn power_on(&mut self, cut: Option<Cut>) {
        let flash = Failing { flash: FileFlash::open(self.folder.path().join("flash")).unwrap(), cut };
        let firmware = Firmware::boot(flash, Door::new(Some(self.folder.path().join("actions")))).unwrap();
        let broker = self.broker.clone();
        let task = tokio::spawn(async move { link::serve(&broker, REAL, firmware).await });
        self.task = Some(AbortOnDropHandle::new(task));
    }

    pub async fn power_off(&mut self) {
        let task = self.task.take().unwrap();
        task.abort();
        drop(task.await);
    }

    pub async fn loses_power(&mut self) {
        within("the power cut", self.task.take().unwrap()).await.unwrap().unwrap_err();
    }

    pub fn wipe(&self) {
        fs::remove_file(self.folder.path().join("flash")).unwrap();
    }

    /// How often the door really acted on this command.
    pub fn actions(&self, id: &str) -> usize {
        let log = fs::read_to_string(self.folder.path().join("actions")).unwrap_or_default();
        log.lines().filter(|line| line.split_once(' ').unwrap().1 == id).count()
    }
}

struct Failing {
    flash: FileFlash,
    cut: Option<Cut>,
}

impl ErrorType for Failing {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Failing {
    const READ_SIZE: usize = FileFlash::READ_SIZE;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        self.flash.read(offset, bytes).map_err(|_| NorFlashErrorKind::Other)
    }

    fn capacity(&self) -> usize {
        self.flash.capacity()
    }
}

impl NorFlash for Failing {
    const WRITE_SIZE: usize = FileFlash::WRITE_SIZE;
    const ERASE_SIZE: usize = FileFlash::ERASE_SIZE;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        self.flash.erase(from, to).map_err(|_| NorFlashErrorKind::Other)
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        let halves = self.cut.filter(|cut| cut.write == 0).map(|cut| cut.halves);
        self.flash.write(offset, &bytes[..bytes.len() * halves.unwrap_or(2) / 2]).unwrap();
        self.cut = self.cut.map(|cut| Cut { write: cut.write.saturating_sub(1), ..cut });
        halves.map_or(Ok(()), |_| Err(NorFlashErrorKind::Other))
    }
}

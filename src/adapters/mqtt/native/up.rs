//! Reads what a device publishes.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use super::{Deadline, ROOT, Report};
use crate::{
    adapters::{
        InvalidSetting,
        mqtt::broker::{Message, is_topic},
    },
    model::{CommandId, DeviceId, JournalId, json::Object},
};

const VERSION: u32 = 1;
/// The slowest that a device's clock may run. A cheap RC oscillator is off by about 1%.
const SLOWEST_CLOCK: f64 = 0.98;

/// The filters for what these devices publish, or for all if there are none.
pub fn filters(devices: &[DeviceId]) -> Result<Vec<String>, InvalidSetting> {
    if let Some(device) = devices.iter().find(|device| device.contains('/') || !is_topic(device)) {
        let problem =
            format!("The device ID {:?} cannot be a level of a topic. Leave out /, + and #.", &**device);
        return Err(InvalidSetting(problem));
    }
    let levels = devices.iter().map(DeviceId::as_str).chain(devices.is_empty().then_some("+"));
    Ok(levels.flat_map(|level| ["up", "status"].map(|end| format!("{ROOT}/{level}/{end}"))).collect())
}

pub enum Up {
    Status { online: bool },
    Hello(Greeting, Object),
    Report(Box<Report>),
}

#[derive(Deserialize)]
struct Envelope {
    op: String,
    version: Option<u32>,
}

#[derive(Deserialize)]
struct Hello {
    journal: String,
    boot: String,
    clock: u64,
    max_bytes: Option<usize>,
    state: Option<Object>,
}

/// What a hello says of a device's journal and clock.
#[derive(Clone)]
pub struct Greeting {
    pub journal: JournalId,
    pub boot: Box<str>,
    pub max_bytes: Option<usize>,
    pub heard: Instant,
    clock: u64,
}

impl Greeting {
    /// The device read its clock before we heard it. So however long either message travels, that clock
    /// reaches this deadline no later than `left` after `now`.
    pub fn deadline(&self, now: Instant, left: Duration) -> Deadline<'_> {
        let span = (now.saturating_duration_since(self.heard) + left).mul_f64(SLOWEST_CLOCK);
        Deadline { boot: &self.boot, start_before: self.clock.saturating_add(span.as_millis() as u64) }
    }
}

/// The device that a message is from, and what it says or what is wrong with it.
pub fn read(message: &Message) -> Option<(DeviceId, Result<Up, String>)> {
    let (device, end) = message.topic.strip_prefix(ROOT)?.strip_prefix('/')?.split_once('/')?;
    let up = match (end, &message.payload[..]) {
        // It clears a retained message.
        (_, []) => return None,
        ("status", b"online") => Ok(Up::Status { online: true }),
        ("status", b"offline") => Ok(Up::Status { online: false }),
        ("status", _) => Err("its status must be online or offline".into()),
        ("up", _) if message.retained => Err("only its status may be retained".into()),
        ("up", _) => read_up(message).map_err(|error| error.to_string()).transpose()?,
        _ => return None,
    };
    Some((DeviceId::parse(device).ok()?, up))
}

/// `None` for a message of a kind that a later version may add.
fn read_up(message: &Message) -> Result<Option<Up>, Box<dyn std::error::Error>> {
    let Envelope { op, version } = serde_json::from_slice(&message.payload)?;
    Ok(Some(match op.as_str() {
        "hello" if version != Some(VERSION) => Err(format!("its hello must have \"version\": {VERSION}"))?,
        "hello" => {
            let Hello { journal, boot, clock, max_bytes, state } = serde_json::from_slice(&message.payload)?;
            crate::model::check_name("boot", &boot)?;
            let (journal, boot) = (JournalId::parse(&journal)?, boot.into());
            Up::Hello(
                Greeting { journal, boot, max_bytes, heard: message.heard, clock },
                state.unwrap_or_default(),
            )
        }
        "report" => {
            let report: Box<Report> = serde_json::from_slice(&message.payload)?;
            CommandId::parse(&report.id)?;
            Up::Report(report)
        }
        _ => return Ok(None),
    }))
}

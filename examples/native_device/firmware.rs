//! The device's side of the protocol: messages in, messages out. The journal makes every decision.
//!
//! An error ends the program, as a reset would on hardware. The next boot then reports what is known.

use std::time::{SystemTime, UNIX_EPOCH};

use actonce_ring::{Answer, Attempt, Delivery, Journal, NotSent, Unknown};
use embedded_storage::nor_flash::NorFlash;
use rustix::time::{ClockId, clock_gettime};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Fallible,
    door::{Door, Started},
};

pub const MAX_BYTES: usize = 2048;
/// Leaves room for the longest outcome beside the longest ID.
const SLOT: usize = 288;
const PROGRESS_EVERY: u64 = 250;

/// Any message from the gateway. A command with a field missing is late or for another journal.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    op: String,
    id: String,
    fence: u64,
    journal: String,
    lane: String,
    fingerprint: String,
    repeatable: bool,
    boot: String,
    start_before: u64,
    r#type: String,
    params: Value,
}

struct Motion {
    id: String,
    fence: u64,
    start: u64,
    length: u64,
    reported: u64,
}

pub struct Firmware<F> {
    journal: Journal<F, SLOT>,
    boot: String,
    door: Door,
    motions: Vec<Motion>,
    /// To publish. What the link loses is asked for again.
    pub outbox: Vec<Value>,
}

/// Milliseconds on a clock that goes on while the machine sleeps.
fn clock() -> u64 {
    #[cfg(target_os = "linux")]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}

fn random() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

fn stamped(mut report: Value) -> Value {
    report["time"] = json!(SystemTime::now().duration_since(UNIX_EPOCH).ok().map(|time| time.as_millis()));
    report
}

impl<F: NorFlash<Error: Send + Sync + 'static>> Firmware<F> {
    pub fn boot(flash: F, door: Door) -> Fallible<Self> {
        let (journal, boot) = (Journal::open(flash, random())?, format!("{:016x}", random()));
        Ok(Self { journal, boot, door, motions: Vec::new(), outbox: Vec::new() })
    }

    /// On each connection, and for each ping.
    pub fn greet(&mut self) -> Fallible {
        self.outbox.push(json!({
            "op": "hello", "version": 1, "journal": format!("{:016x}", self.journal.id()), "boot": self.boot,
            "clock": clock(), "max_bytes": MAX_BYTES, "state": self.door.state(),
        }));
        let mut after = 0;
        while let Some(ended) = self.journal.unacknowledged(after)? {
            self.answer(ended.command_id(), ended.fence, &ended.answer)?;
            after = ended.fence;
        }
        Ok(())
    }

    pub fn hear(&mut self, payload: &[u8]) -> Fallible {
        let parsed = serde_json::from_slice::<Message>(payload);
        let Some(message) = parsed.ok().filter(|message| message.id.len() <= 128) else { return Ok(()) };
        let (id, fence) = (message.id.as_str(), message.fence);
        let attempt =
            Attempt { command_id: id, fence, journal: u64::from_str_radix(&message.journal, 16).ok() };
        match message.op.as_str() {
            "ping" => self.greet(),
            "command" => self.command(attempt, &message),
            "ack" => Ok(self.journal.acknowledge(id, fence)?),
            "cancel"
                if let Some(motion) =
                    self.motions.extract_if(.., |it| it.id == id && it.fence == fence).last() =>
            {
                self.finish(&motion.id, fence, json!({"status": "aborted", "effect": "confirmed"}))
            }
            "query" | "cancel" => {
                let answer = self.journal.query(&attempt)?;
                self.answer(id, fence, &answer)
            }
            _ => Ok(()),
        }
    }

    fn command(&mut self, attempt: Attempt, message: &Message) -> Fallible {
        let Ok(fingerprint) = u64::from_str_radix(&message.fingerprint, 16) else { return Ok(()) };
        let (id, fence) = (attempt.command_id, attempt.fence);
        let delivery = Delivery { attempt, lane: &message.lane, fingerprint, repeatable: message.repeatable };
        let in_time = || message.boot == self.boot && clock() < message.start_before;
        if let Some(answer) = self.journal.begin(&delivery, in_time)? {
            return self.answer(id, fence, &answer);
        }
        match self.door.start(id, &message.r#type, &message.params)? {
            Started::Done(outcome) => return self.finish(id, fence, outcome),
            Started::Moving(length) => {
                self.motions.push(Motion { id: id.into(), fence, start: clock(), length, reported: 0 });
                self.report(id, fence, stamped(json!({"status": "accepted"})));
            }
        }
        Ok(())
    }

    /// Moves the motor along.
    pub fn tick(&mut self) -> Fallible {
        for mut motion in std::mem::take(&mut self.motions) {
            let elapsed = clock() - motion.start;
            if elapsed >= motion.length {
                self.finish(&motion.id, motion.fence, json!({"status": "succeeded"}))?;
                continue;
            }
            if elapsed >= motion.reported + PROGRESS_EVERY {
                motion.reported = elapsed;
                let progress =
                    json!({"status": "executing", "progress": elapsed as f64 / motion.length as f64});
                self.report(&motion.id, motion.fence, stamped(progress));
            }
            self.motions.push(motion);
        }
        Ok(())
    }

    /// Saves first, and only then tells.
    fn finish(&mut self, id: &str, fence: u64, outcome: Value) -> Fallible {
        let outcome = stamped(outcome);
        self.journal.finish(id, fence, outcome.to_string().as_bytes())?;
        self.report(id, fence, outcome);
        Ok(())
    }

    fn answer(&mut self, id: &str, fence: u64, answer: &Answer<SLOT>) -> Fallible {
        let because = |status, reason| json!({"status": status, "reason": reason});
        let mut report = match answer {
            Answer::Running => json!({"status": "executing"}),
            Answer::Finished(outcome) => serde_json::from_slice(outcome)?,
            Answer::IdReused => because("rejected", "ID_REUSED"),
            Answer::NotSent(NotSent::NeverBegun) => because("not_sent", "NEVER_BEGUN"),
            Answer::NotSent(NotSent::Late) => because("not_sent", "START_DEADLINE"),
            Answer::NotSent(NotSent::StaleFence) => because("not_sent", "STALE_FENCE"),
            Answer::NotSent(NotSent::LaneBusy) => because("not_sent", "LANE_BUSY"),
            Answer::NotSent(NotSent::Full) => because("not_sent", "JOURNAL_FULL"),
            Answer::Unknown(Unknown::Interrupted) => because("unknown", "INTERRUPTED"),
            Answer::Unknown(Unknown::Forgotten) => because("unknown", "NO_RECORD"),
            Answer::Unknown(Unknown::OtherJournal) => because("unknown", "OTHER_JOURNAL"),
        };
        report["duplicate"] = json!(matches!(answer, Answer::Finished(_)));
        self.report(id, fence, report);
        Ok(())
    }

    fn report(&mut self, id: &str, fence: u64, mut report: Value) {
        (report["op"], report["id"], report["fence"]) = (json!("report"), json!(id), json!(fence));
        self.outbox.push(report);
    }
}

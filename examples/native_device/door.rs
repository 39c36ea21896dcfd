//! The hardware: a lock, and a motor that takes its time.

use std::{fs::File, io::Write, path::PathBuf};

use serde_json::{Value, json};

use super::Fallible;

pub struct Door {
    /// Where each action leaves its mark. By default, standard output.
    log: Option<PathBuf>,
    locked: bool,
}

pub enum Started {
    /// The final report.
    Done(Value),
    /// The motor runs for this many milliseconds.
    Moving(u64),
}

impl Door {
    pub fn new(log: Option<PathBuf>) -> Self {
        Self { log, locked: true }
    }

    pub fn state(&self) -> Value {
        json!({"locked": self.locked})
    }

    pub fn start(&mut self, id: &str, kind: &str, params: &Value) -> Fallible<Started> {
        let started = match kind {
            "door.unlock" | "door.lock" | "check.quick" => {
                self.locked = kind == "door.lock";
                Started::Done(json!({"status": "succeeded", "result": self.state()}))
            }
            "door.open" if self.locked => {
                let report =
                    json!({"status": "failed", "reason": "LOCKED", "error_code": "E7", "effect": "none"});
                return Ok(Started::Done(report));
            }
            "door.open" => Started::Moving(params["millis"].as_u64().unwrap_or(2000)),
            "check.slow" => Started::Moving(1100),
            _ => return Ok(Started::Done(json!({"status": "rejected", "reason": "UNKNOWN_TYPE"}))),
        };
        let line = format!("{kind} {id}\n");
        match &self.log {
            Some(path) => File::options().create(true).append(true).open(path)?.write_all(line.as_bytes())?,
            None => print!("{line}"),
        }
        Ok(started)
    }
}

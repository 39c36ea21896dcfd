//! Devices that deduplicate nothing and write down all that they do, and the workers that serve them.

use std::{
    fs,
    path::Path,
    process::Command,
    sync::{Arc, Mutex},
};

use actonce::model::Timestamp;

use super::{Size, now, order::TYPES, roll};
use crate::harness::*;

/// The first of the workers are MQTT gateways, and the rest run a program.
pub const GATEWAYS: usize = 3;
pub const WORKERS: usize = 5;

/// A program for each command is costly, so those devices get this many commands a second between them.
const PROGRAMS_PER_SECOND: u64 = 20;
const PROGRAM: &str = r#"echo "$ACTONCE_COMMAND_ID $EPOCHREALTIME began" >>deeds
sleep 0.03
echo "$ACTONCE_COMMAND_ID $EPOCHREALTIME ended" >>deeds"#;

/// A device really acted.
pub struct Deed {
    pub command: String,
    pub worker: usize,
    pub began: Timestamp,
    pub ended: Timestamp,
}

/// Each worker has devices of its own, and shares as many with the other workers of its kind.
#[derive(Clone, Copy)]
pub struct Names {
    per_second: u64,
}

impl Names {
    pub fn new(size: Size) -> Self {
        Self { per_second: (size.commands / size.duration.as_secs()).max(2 * PROGRAMS_PER_SECOND) }
    }

    /// The prefixes of a worker's own and shared devices, and how many there are of each.
    fn groups(self, worker: usize) -> ([String; 2], u64) {
        let (kind, count) = if worker < GATEWAYS { ("mqtt", self.per_second / 4) } else { ("exec", 4) };
        ([format!("{kind}{worker}"), kind.into()], count)
    }

    pub fn runs_a_program(device: &str) -> bool {
        device.starts_with("exec")
    }

    pub fn served_by(self, worker: usize) -> Vec<String> {
        let (groups, count) = self.groups(worker);
        groups.iter().flat_map(|group| (0..count).map(move |index| format!("{group}-{index}"))).collect()
    }

    pub fn pick(self, number: u64) -> String {
        let is_program = roll((number, "kind"), self.per_second) < PROGRAMS_PER_SECOND;
        let workers = if is_program { GATEWAYS..WORKERS } else { 0..GATEWAYS };
        let (groups, count) =
            self.groups(workers.start + roll((number, "worker"), workers.len() as u64) as usize);
        format!("{}-{}", groups[usize::from(roll((number, "shared"), 4) == 0)], roll(number, count))
    }
}

/// A worker that keeps its files in `folder`.
pub fn worker(index: usize, names: Names, server: &str, broker: &Mosquitto, folder: &Path) -> Command {
    // Past a file-size limit a write then fails, as on a full disk, and does not end the process.
    let mut command = program("/bin/sh", &["-c", r#"trap '' XFSZ; exec "$@""#, "sh"]);
    command.arg(actonce(&[]).get_program()).current_dir(folder);
    command.args(["worker", if index < GATEWAYS { "mqtt" } else { "exec" }, "--server", server]);
    command.args(["--id", &format!("w{index}"), "--journal", "journal"]);
    command.env("ACTONCE_DEVICES", names.served_by(index).join(","));
    fs::write(folder.join("deeds"), "").unwrap();
    if index < GATEWAYS {
        fs::write(folder.join("config.toml"), gateway_config(index)).unwrap();
        command.args(["--broker", &broker.url(), "--config", "config.toml"]);
    } else {
        command.args(["--", "bash", "-c", PROGRAM]).env("LC_ALL", "C");
    }
    command
}

fn gateway_config(index: usize) -> String {
    let command = |(name, side_effect, _)| {
        let value = if name == "set" { " {{ params.value }}" } else { "" };
        format!(
            "types.{name} = {{ side_effect = '{side_effect}', completion = 'reply' }}\n\
             commands.{name} = {{ topic = 'do/{index}', confirm = 'reply', \
             text = '{{{{ request }}}} {{{{ command_id }}}}{value}' }}\n"
        )
    };
    format!("reply = {{ topic = 'done/{index}', to = '{{{{ text }}}}' }}\n{}", TYPES.map(command).concat())
}

/// Every device on the broker, as one client.
pub async fn connect(broker: &Mosquitto, deeds: Arc<Mutex<Vec<Deed>>>) -> MqttClient {
    MqttClient::connect(broker, "devices", "do/+", None, move |topic, text| {
        let (mut words, worker, time) = (text.split(' '), &topic["do/".len()..], now());
        let [request, command] = [(); 2].map(|()| words.next().unwrap().to_owned());
        deeds.lock().unwrap().push(Deed {
            command,
            worker: worker.parse().unwrap(),
            began: time,
            ended: time,
        });
        vec![(format!("done/{worker}"), request)]
    })
    .await
}

/// What the programs of one worker wrote down. One that was killed ends when it began.
pub fn deeds_in(folder: &Path, worker: usize) -> Vec<Deed> {
    let mut deeds: Vec<Deed> = Vec::new();
    for line in fs::read_to_string(folder.join("deeds")).unwrap().lines() {
        let [command, time, event] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
        let time = Timestamp(time.replace('.', "").parse().unwrap());
        match event {
            "began" => deeds.push(Deed { command: command.into(), worker, began: time, ended: time }),
            _ => deeds.iter_mut().rfind(|deed| deed.command == command).unwrap().ended = time,
        }
    }
    deeds
}

//! What callers, workers and operators do in the tests, and what the tests look at.

use std::{sync::Arc, time::Duration};

pub use serde_json::{Value, json};

pub use super::rig::{Rig, Views};
pub use crate::{machine::*, model::*};

pub const ACK: u64 = 5000;
pub const EXECUTION: u64 = 30_000;
pub const EXPIRY: u64 = 30_000;
pub const BACKOFF: u64 = 250;
pub const HOUR: u64 = 3_600_000;

pub fn id(text: &str) -> CommandId {
    CommandId::trusted(text)
}

pub fn object(value: Value) -> crate::model::json::Object {
    serde_json::from_value(value).unwrap()
}

pub fn ttl(millis: u64) -> Expiration {
    Expiration::After(Duration::from_millis(millis))
}

pub fn submission(spec: Spec, expiration: Expiration) -> Input {
    Input::Submit(Submission::new(spec, expiration, Actor::trusted("caller")))
}

pub fn cancellation(command: &str) -> Input {
    Input::Cancel(CancelRequest { id: id(command), actor: Actor::trusted("caller"), note: String::new() })
}

pub fn ruling(command: &str, ruling: Ruling) -> ResolveRequest {
    let (actor, note) = (Actor::trusted("operator"), "I looked.".into());
    ResolveRequest { id: id(command), ruling, actor, note, expected_step: None, compensation: None }
}

pub fn presence(presence: Presence) -> DeviceUpdate {
    DeviceUpdate { presence: Some(presence), ..DeviceUpdate::default() }
}

pub fn asleep() -> DeviceUpdate {
    DeviceUpdate { asleep: true, ..presence(Presence::Online) }
}

impl Rig {
    /// One online device and its worker.
    pub fn new() -> Self {
        let mut rig = Self::unserved(Views::Cached);
        rig.attach("worker", "journal");
        rig
    }

    /// With the command `a` of this type dispatched.
    pub fn with(type_name: &str) -> Self {
        let mut rig = Self::new();
        rig.submit("a", type_name);
        rig
    }

    pub fn connect(&mut self, worker: &str, journal: &str, capacity: u32, interval: u64) -> Arc<Witness> {
        self.streams += 1;
        let (worker, journal) = (WorkerId::trusted(worker), JournalId::trusted(journal));
        self.outlets.retain(|_, outlet| outlet.witness.worker != worker);
        let witness = Arc::new(Witness {
            worker,
            journal,
            stream: StreamId(self.streams),
            epoch: self.epoch,
            reach: Default::default(),
        });
        self.outlets
            .insert(witness.stream, Outlet::new(witness.clone(), capacity, Duration::from_millis(interval)));
        witness
    }

    pub fn attach(&mut self, worker: &str, journal: &str) -> Arc<Witness> {
        let witness = self.connect(worker, journal, 100, 0);
        self.update(presence(Presence::Online));
        witness
    }

    /// The newest stream.
    pub fn witness(&self) -> Arc<Witness> {
        self.outlets.values().last().unwrap().witness.clone()
    }

    pub fn update(&mut self, update: DeviceUpdate) {
        self.feed(Input::Update(self.witness(), update)).unwrap();
    }

    /// State that was read after the last attempt so far.
    pub fn reading(&self, state: Value) -> DeviceUpdate {
        let fences = self.store.all().flat_map(|it| &it.status.attempts).map(|attempt| attempt.fence);
        DeviceUpdate {
            state: object(state),
            after_fence: fences.max().unwrap_or_default(),
            ..Default::default()
        }
    }

    pub fn show(&mut self, state: Value) {
        self.update(self.reading(state));
    }

    pub fn spec(&self, command: &str, type_name: &str) -> Spec {
        let (device, type_name) = (self.device.clone(), TypeName::trusted(type_name));
        Spec { id: id(command), device, type_name, ..Spec::default() }
    }

    pub fn wish(&self, command: &str, state: Value) -> Spec {
        Spec { params: object(state), ..self.spec(command, "set") }
    }

    /// The disposition, or the reason for the refusal.
    pub fn offer(&mut self, spec: Spec, expiration: Expiration) -> Result<Disposition, String> {
        match self.feed(submission(spec, expiration)).map_err(|refusal| refusal.reason)?.verdict {
            Verdict::Submitted(disposition) => Ok(disposition),
            other => panic!("a submission got {other:?}"),
        }
    }

    pub fn send(&mut self, spec: Spec) -> Disposition {
        self.offer(spec, Expiration::Default).unwrap()
    }

    pub fn submit(&mut self, command: &str, type_name: &str) -> Disposition {
        self.send(self.spec(command, type_name))
    }

    pub fn want(&mut self, command: &str, state: Value) -> Disposition {
        self.send(self.wish(command, state))
    }

    /// The device's word on the command's latest attempt.
    pub fn word(&self, command: &str, status: ReportStatus) -> Report {
        Report {
            command_id: id(command),
            fence: self.status(command).attempts.last().map_or(Fence(1), |attempt| attempt.fence),
            status,
            cause: Cause::new("", Evidence::DeviceReply),
            result: None,
            progress: None,
            effect: Effect::Possible,
            duplicate: false,
            with_steps: false,
        }
    }

    pub fn hand_off(&self, command: &str) -> Report {
        Report { cause: Cause::new("", Evidence::Worker), ..self.word(command, ReportStatus::Succeeded) }
    }

    pub fn tell(&mut self, report: Report) {
        self.feed(Input::Report(self.witness(), report)).unwrap();
    }

    pub fn report(&mut self, command: &str, status: ReportStatus) {
        self.tell(self.word(command, status));
    }

    pub fn succeed(&mut self, command: &str) {
        self.report(command, ReportStatus::Succeeded);
    }

    pub fn status(&self, command: &str) -> &Status {
        &self.store.commands[command].command.status
    }

    pub fn state(&self, command: &str) -> State {
        self.status(command).state
    }

    pub fn outcome(&self, command: &str) -> (State, Effect) {
        (self.state(command), self.status(command).effect)
    }

    pub fn last_line(&self, command: &str) -> &Transition {
        self.store.trails[command].last().unwrap()
    }

    /// The reason on the receipt that a caller would get.
    pub fn reason(&mut self, command: &str) -> String {
        self.feed(Input::Look(id(command))).unwrap().command.unwrap().status.cause.reason.into()
    }

    pub fn attempts_sent(&self) -> impl Iterator<Item = (StreamId, &AttemptRef, Timestamp)> {
        self.sent.iter().filter_map(|(stream, instruction)| match instruction {
            Instruction::Deliver { attempt, start_before } => Some((*stream, attempt, *start_before)),
            Instruction::Query(_) | Instruction::Cancel(_) | Instruction::Probe(_) => None,
        })
    }

    /// The commands delivered so far, with the server's own named by their type.
    pub fn deliveries(&self) -> Vec<&str> {
        let specs = self.attempts_sent().map(|(_, attempt, _)| &attempt.spec);
        specs
            .map(|it| if it.id.starts_with(CommandId::RESERVED_PREFIX) { &*it.type_name } else { &*it.id })
            .collect()
    }

    pub fn count(&self, wanted: impl Fn(&Instruction) -> bool) -> usize {
        self.sent.iter().filter(|(_, instruction)| wanted(instruction)).count()
    }

    pub fn queries(&self) -> usize {
        self.count(|it| matches!(it, Instruction::Query(_)))
    }

    pub fn later(&self, millis: u64) -> Timestamp {
        self.now + Duration::from_millis(millis)
    }
}

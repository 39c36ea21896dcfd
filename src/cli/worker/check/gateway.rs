//! Plays the gateway's side of the native protocol, with none of the care that a real one takes.

use std::{slice, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, interval},
};

use super::peer::{Move, Peer, Side};
use crate::{
    adapters::{
        InvalidSetting,
        mqtt::{
            broker::{Broker, Listener, Message, Settings, Subscriptions},
            native::{self, About, Command, Down, Greeting, Report, Status, Up},
        },
    },
    model::{CommandId, DeviceId, Fence, json::Object},
    wire::{
        self,
        pb::{self, ReportStatus, instruction::Instruction},
    },
};

/// Messages that wait to be read. More are dropped, and the device fails for want of an answer.
const MESSAGES: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(10);

struct Ear {
    filters: Vec<String>,
    messages: mpsc::Sender<Message>,
}

impl Listener for Ear {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions { lasting: self.filters.clone(), ..Subscriptions::default() }
    }

    fn message(&self, message: Message) {
        let _ = self.messages.try_send(message);
    }

    fn lost(&self) {}
}

struct Gateway {
    side: Side,
    broker: Broker,
    device: DeviceId,
    greeting: Option<Greeting>,
    /// An earlier one, to set deadlines by.
    kept: Option<Greeting>,
    /// The acknowledgements that are being held back, if they are.
    withheld: Option<Vec<(CommandId, Fence)>>,
}

pub fn peer(settings: Settings, device: &DeviceId) -> Result<Peer, InvalidSetting> {
    let (heard, messages) = mpsc::channel(MESSAGES);
    let ear = Ear { filters: native::filters(slice::from_ref(device))?, messages: heard };
    let ((broker, connection), device) = (Broker::new(settings)?, device.clone());
    Ok(Peer::spawn(async move |side| {
        let seen = side.seen.clone();
        let gateway = Gateway { side, broker, device, greeting: None, kept: None, withheld: None };
        tokio::select! {
            refused = connection.run(&ear) => seen.send_modify(|seen| seen.failure = Some(refused.to_string())),
            () = gateway.play(messages) => {}
        }
    }))
}

impl Gateway {
    async fn play(mut self, mut messages: mpsc::Receiver<Message>) {
        let mut pings = interval(Duration::from_secs(2));
        loop {
            tokio::select! {
                biased;
                Some(next) = self.side.moves.recv() => self.make(next).await,
                Some(message) = messages.recv() => self.hear(&message).await,
                _ = pings.tick() => if self.greeting.is_none() {
                    self.say(Down::Ping).await;
                },
            }
        }
    }

    async fn say(&self, message: Down<'_>) {
        if self.broker.publish(message.to(&self.device), PATIENCE).await.is_err() {
            let failure = "The broker cannot be reached. Check --broker.";
            self.side.seen.send_modify(|seen| seen.failure = Some(failure.into()));
        }
    }

    async fn make(&mut self, next: Move) {
        match next {
            Move::Instruct(instructions) => {
                for instruction in &instructions {
                    self.instruct(instruction).await;
                }
            }
            Move::Acknowledge(false) => self.withheld = Some(Vec::new()),
            Move::Acknowledge(true) => {
                for (id, fence) in self.withheld.take().unwrap_or_default() {
                    self.acknowledge(id, fence).await;
                }
            }
            Move::Reconnect(_) => self.say(Down::Ping).await,
            Move::KeepHello(keeping) => self.kept = self.greeting.clone().filter(|_| keeping),
        }
    }

    async fn instruct(&self, instruction: &Instruction) {
        fn about(attempt: &pb::Attempt) -> About<'_> {
            About { id: &attempt.command_id, fence: Fence(attempt.fence), journal: Some(&attempt.journal_id) }
        }
        match instruction {
            Instruction::Query(attempt) => self.say(Down::Query(about(attempt))).await,
            Instruction::Cancel(attempt) => self.say(Down::Cancel(about(attempt))).await,
            Instruction::Probe(_) => self.say(Down::Ping).await,
            Instruction::Deliver(delivery) => {
                let greeting = self.kept.as_ref().or(self.greeting.as_ref());
                let (Some(attempt), Some(greeting)) = (&delivery.attempt, greeting) else { return };
                let start_before = delivery.start_before.and_then(wire::time::timestamp).unwrap_or_default();
                let timeout = delivery.execution_timeout.and_then(wire::time::duration).unwrap_or_default();
                let params = Object::new();
                let command = Command {
                    about: about(attempt),
                    lane: &attempt.lane,
                    fingerprint: &delivery.fingerprint,
                    repeatable: delivery.repeatable,
                    deadline: greeting.deadline(Instant::now(), start_before.since(self.side.clock.now())),
                    timeout: timeout.as_millis(),
                    r#type: &delivery.r#type,
                    params: &params,
                    payload: &delivery.payload,
                    correlation_id: &delivery.correlation_id,
                    traceparent: &delivery.traceparent,
                    tracestate: &delivery.tracestate,
                };
                self.say(Down::Command(Box::new(command))).await;
            }
        }
    }

    async fn acknowledge(&mut self, id: CommandId, fence: Fence) {
        match &mut self.withheld {
            Some(withheld) if withheld.len() < MESSAGES => withheld.push((id, fence)),
            _ => self.say(Down::Ack(About { id: &id, fence, journal: None })).await,
        }
    }

    async fn hear(&mut self, message: &Message) {
        match native::read(message).map(|(_, up)| up) {
            None | Some(Ok(Up::Status { .. })) => {}
            Some(Err(cause)) => self.side.seen.send_modify(|seen| seen.fault = Some(cause)),
            Some(Ok(Up::Hello(greeting, _))) => {
                self.side.seen.send_modify(|seen| {
                    (seen.device, seen.journal) = (self.device.to_string(), greeting.journal.to_string());
                    seen.greetings += 1;
                    seen.ready = seen.greetings;
                });
                self.greeting = Some(greeting);
            }
            Some(Ok(Up::Report(report))) => {
                // The outcomes of real commands are left for the real gateway.
                if report.is_final() && report.id.starts_with("check-") {
                    self.acknowledge(report.id.clone(), report.fence).await;
                }
                self.side.seen.send_modify(|seen| seen.report(as_a_workers(&self.device, &report)));
            }
        }
    }
}

fn as_a_workers(device: &DeviceId, report: &Report) -> pb::Report {
    let status = match report.status {
        Status::Accepted => ReportStatus::Accepted,
        Status::Executing => ReportStatus::Executing,
        Status::Succeeded => ReportStatus::Succeeded,
        Status::Failed => ReportStatus::Failed,
        Status::Rejected => ReportStatus::Rejected,
        Status::Aborted => ReportStatus::Aborted,
        Status::NotSent => ReportStatus::NotSent,
        Status::Unknown => ReportStatus::Unknown,
    };
    pb::Report {
        command_id: report.id.to_string(),
        device_id: device.to_string(),
        fence: report.fence.0,
        status: status.into(),
        reason: report.text("reason"),
        message: report.text("message"),
        result: Some(wire::json::value_to_wire(report.detail("result"))),
        duplicate: report.detail("duplicate") == true,
        ..Default::default()
    }
}

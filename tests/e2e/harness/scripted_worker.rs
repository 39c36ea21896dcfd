//! An Attach stream that the test drives by hand. Only its heartbeats are automatic.

use std::time::Duration;

use actonce::client;
use tokio::sync::{mpsc, watch};
use tokio_stream::{
    StreamExt,
    wrappers::{IntervalStream, ReceiverStream},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::{
    Server,
    pb::{self, instruction::Instruction, worker_event::Event, worker_service_client::WorkerServiceClient},
    within,
};

/// Dropping it breaks the stream.
pub struct ScriptedWorker {
    requests: mpsc::Sender<pb::AttachRequest>,
    sent_events: u64,
    heard: watch::Receiver<Heard>,
    taken: usize,
    _reader: AbortOnDropHandle<()>,
}

/// All that the server has said on the stream.
#[derive(Clone, Debug, Default)]
pub struct Heard {
    pub instructions: Vec<Instruction>,
    pub saved_events: u64,
    pub draining: bool,
    pub drained: bool,
    pub end: Option<Status>,
}

impl ScriptedWorker {
    /// Attaches with the journal `ID-journal`, and serves these devices as online.
    pub async fn attach(server: &Server, id: &str, devices: &[&str]) -> Self {
        let mut worker = Self::attach_on(server.connection(), Self::hello(id)).await.unwrap();
        worker.serve(devices).await;
        worker
    }

    pub fn hello(id: &str) -> pb::Hello {
        let journal_id = format!("{id}-journal");
        pb::Hello { worker_id: id.into(), journal_id, capacity: 100, ..Default::default() }
    }

    pub async fn serve(&mut self, devices: &[&str]) {
        let online = |device: &&str| {
            let presence = pb::Presence::Online.into();
            Event::Device(pb::DeviceUpdate { device_id: (*device).into(), presence, ..Default::default() })
        };
        self.tell(devices.iter().map(online)).await;
    }

    pub async fn attach_with(url: &str, hello: pb::Hello) -> Result<Self, Status> {
        Self::attach_on(client::Server::new(url).unwrap().connection(), hello).await
    }

    pub async fn attach_on(connection: client::Connection, hello: pb::Hello) -> Result<Self, Status> {
        let (requests, queued) = mpsc::channel(16);
        let heartbeats = IntervalStream::new(tokio::time::interval(Duration::from_millis(250)));
        let outgoing = tokio_stream::once(pb::AttachRequest { hello: Some(hello), ..Default::default() })
            .chain(
                ReceiverStream::new(queued)
                    .map(Some)
                    .chain(tokio_stream::once(None))
                    .merge(heartbeats.map(|_| Some(pb::AttachRequest::default())))
                    .map_while(|request| request),
            );
        let mut service = WorkerServiceClient::new(connection);
        let mut responses = within("the stream to open", service.attach(outgoing)).await?.into_inner();
        let first = within("the welcome", responses.message()).await?.unwrap();
        assert!(first.welcome.is_some(), "{first:?}");

        let (record, heard) = watch::channel(Heard::default());
        let reader = tokio::spawn(async move {
            let mut responses = tokio_stream::once(Ok(first)).chain(responses);
            let end = loop {
                match responses.next().await {
                    Some(Ok(response)) => record.send_modify(|heard| heard.add(response)),
                    Some(Err(status)) => break status,
                    None => break Status::ok(""),
                }
            };
            record.send_modify(|heard| heard.end = Some(end));
        });
        Ok(Self { requests, sent_events: 0, heard, taken: 0, _reader: AbortOnDropHandle::new(reader) })
    }

    /// Sends without waiting.
    pub async fn send(&mut self, request: pb::AttachRequest) {
        self.sent_events += request.events.len() as u64;
        self.requests.send(request).await.unwrap();
    }

    /// Sends events in one request, and waits until the server has saved them.
    pub async fn tell(&mut self, events: impl IntoIterator<Item = Event>) {
        let events = events.into_iter().map(|event| pb::WorkerEvent { event: Some(event) }).collect();
        self.send(pb::AttachRequest { events, ..Default::default() }).await;
        let sent = self.sent_events;
        self.wait_until("the events to be saved", |heard| heard.saved_events >= sent).await;
    }

    pub async fn report(&mut self, attempt: &pb::Attempt, status: pb::ReportStatus) {
        self.tell([Event::Report(report(attempt, status))]).await;
    }

    pub async fn update(&mut self, device: pb::DeviceUpdate) {
        self.tell([Event::Device(device)]).await;
    }

    /// The next instruction, whatever it is.
    pub async fn next(&mut self) -> Instruction {
        let index = self.taken;
        self.taken += 1;
        self.wait_until("an instruction", |heard| heard.instructions.len() > index)
            .await
            .instructions
            .swap_remove(index)
    }

    /// Skips to the next delivery.
    pub async fn delivery(&mut self) -> (pb::Attempt, pb::Delivery) {
        loop {
            if let Instruction::Deliver(delivery) = self.next().await {
                return (delivery.attempt.clone().unwrap(), delivery);
            }
        }
    }

    /// Skips to the next query.
    pub async fn query(&mut self) -> pb::Attempt {
        loop {
            if let Instruction::Query(attempt) = self.next().await {
                return attempt;
            }
        }
    }

    /// The command ID of every delivery so far, taken or not.
    pub fn delivered(&self) -> Vec<String> {
        let id = |instruction: &Instruction| match instruction {
            Instruction::Deliver(delivery) => Some(delivery.attempt.as_ref()?.command_id.clone()),
            _ => None,
        };
        self.heard.borrow().instructions.iter().filter_map(id).collect()
    }

    /// Waits for the server to end the stream.
    pub async fn end(&mut self) -> Status {
        self.wait_until("the stream to end", |heard| heard.end.is_some()).await.end.unwrap()
    }

    pub async fn wait_until(&mut self, what: &str, holds: impl FnMut(&Heard) -> bool) -> Heard {
        let heard = within(what, self.heard.wait_for(holds)).await.map(|heard| heard.clone());
        heard.unwrap_or_else(|_| panic!("The stream ended before {what}: {:?}", self.heard.borrow().end))
    }
}

impl Heard {
    fn add(&mut self, response: pb::AttachResponse) {
        self.instructions.extend(response.instructions.into_iter().filter_map(|each| each.instruction));
        self.saved_events = self.saved_events.max(response.saved_events);
        self.draining |= response.draining;
        self.drained |= response.drained;
    }
}

/// A report on the device's word, or on the worker's where only the worker can know.
pub fn report(attempt: &pb::Attempt, status: pb::ReportStatus) -> pb::Report {
    let from_worker = matches!(status, pb::ReportStatus::NotSent | pb::ReportStatus::Unknown);
    pb::Report {
        command_id: attempt.command_id.clone(),
        device_id: attempt.device_id.clone(),
        fence: attempt.fence,
        status: status.into(),
        evidence: if from_worker { pb::Evidence::Worker } else { pb::Evidence::DeviceReply }.into(),
        ..Default::default()
    }
}

//! Plays the server's side of `WorkerService.Attach`.

use std::time::Duration;

use tokio::{net::TcpListener, sync::mpsc, time::interval};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming, transport::server::TcpIncoming};

use super::peer::{Move, Reception, Side};
use crate::{
    model::{DeviceId, Reach, Refusal},
    wire::{
        pb::{
            self,
            worker_event::Event,
            worker_service_server::{WorkerService, WorkerServiceServer},
        },
        service::attach,
        time::duration_to_wire,
    },
};

const USUAL_HEARTBEAT: Duration = Duration::from_secs(2);
const BRISK_HEARTBEAT: Duration = Duration::from_millis(300);
/// Responses that a worker has not read. More are dropped, and it fails for want of an answer.
const RESPONSES: usize = 1024;

type Responses = ReceiverStream<Result<pb::AttachResponse, Status>>;

struct Stream {
    requests: Streaming<pb::AttachRequest>,
    responses: mpsc::Sender<Result<pb::AttachResponse, Status>>,
    /// Set by the hello.
    reception: Option<Reception>,
    events: u64,
    saved_events: u64,
}

struct Door(mpsc::Sender<Stream>);

#[tonic::async_trait]
impl WorkerService for Door {
    type AttachStream = Responses;

    async fn attach(
        &self,
        request: Request<Streaming<pb::AttachRequest>>,
    ) -> Result<Response<Responses>, Status> {
        let (responses, receiver) = mpsc::channel(RESPONSES);
        let stream =
            Stream { requests: request.into_inner(), responses, reception: None, events: 0, saved_events: 0 };
        self.0.send(stream).await.map_err(|_| Status::unavailable("The check is over."))?;
        Ok(Response::new(ReceiverStream::new(receiver)))
    }
}

struct Server {
    side: Side,
    stream: Option<Stream>,
    next_reception: Reception,
    acknowledging: bool,
}

pub async fn play(listener: TcpListener, side: Side) {
    let (door, mut streams) = mpsc::channel(1);
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let serving = tonic::transport::Server::builder()
        .serve_with_incoming(WorkerServiceServer::new(Door(door)), incoming);
    let mut server = Server { side, stream: None, next_reception: Reception::Usual, acknowledging: true };
    let playing = async {
        let mut heartbeat = interval(BRISK_HEARTBEAT / 2);
        loop {
            let requests = server.stream.as_mut().map(|stream| &mut stream.requests);
            tokio::select! {
                biased;
                Some(next) = server.side.moves.recv() => server.make(next),
                Some(stream) = streams.recv() => {
                    server.end(Status::aborted("A newer stream replaced this one."));
                    server.stream = Some(stream);
                }
                _ = heartbeat.tick() => server.say(pb::AttachResponse::default()),
                Some(request) = async { Some(requests?.message().await) } => match request {
                    Ok(Some(request)) => server.hear(request),
                    Ok(None) | Err(_) => server.stream = None,
                },
            }
        }
    };
    tokio::select! {
        _ = serving => {}
        () = playing => {}
    }
}

impl Server {
    fn make(&mut self, next: Move) {
        match next {
            Move::Instruct(all) => {
                let instructions = all.into_iter().map(|one| pb::Instruction { instruction: Some(one) });
                self.say(pb::AttachResponse { instructions: instructions.collect(), ..Default::default() });
            }
            Move::Acknowledge(acknowledging) => self.acknowledging = acknowledging,
            Move::KeepHello(_) => {}
            Move::Reconnect(reception) => {
                self.next_reception = reception;
                self.end(Status::unavailable("The check broke the stream. Attach again."));
            }
        }
    }

    fn end(&mut self, status: Status) {
        if let Some(stream) = self.stream.take() {
            let _ = stream.responses.try_send(Err(status));
        }
    }

    fn say(&mut self, response: pb::AttachResponse) {
        let Some(stream) = &mut self.stream else { return };
        if self.acknowledging {
            stream.saved_events = stream.events;
        }
        if response.welcome.is_some() || stream.reception.is_some_and(|it| it != Reception::Mute) {
            let response = pb::AttachResponse { saved_events: stream.saved_events, ..response };
            let _ = stream.responses.try_send(Ok(response));
        }
    }

    fn hear(&mut self, request: pb::AttachRequest) {
        let welcome = match self.greet(&request) {
            Ok(welcome) => welcome,
            Err(Refusal { message, .. }) => {
                self.end(Status::invalid_argument(&message));
                return self.side.seen.send_modify(|seen| seen.fault = Some(message));
            }
        };
        let Some(stream) = &mut self.stream else { return };
        stream.events += request.events.len() as u64;
        let listening = matches!(stream.reception, Some(Reception::Usual | Reception::Brisk));
        let clock = (request.worker_clock != 0).then(|| pb::ClockSample {
            worker_clock: request.worker_clock,
            receive_time: Some(self.side.clock.now().into()),
        });
        self.say(pb::AttachResponse { welcome, clock, drained: request.draining, ..Default::default() });
        if welcome.is_some_and(|welcome| welcome.journal_rewound) {
            self.stream = None;
        }
        self.side.seen.send_modify(|seen| {
            seen.heartbeats += u32::from(welcome.is_none());
            seen.position = seen.position.max(Some(request.journal_position));
            seen.draining |= request.draining;
            for event in request.events.into_iter().filter_map(|event| event.event).filter(|_| listening) {
                match event {
                    Event::Report(report) => seen.report(report),
                    Event::Device(update) if update.released => {}
                    Event::Device(update) => {
                        if let Err(refusal) = DeviceId::parse(&update.device_id) {
                            seen.fault = Some(refusal.message);
                        } else if seen.device.is_empty() || seen.device == update.device_id {
                            (seen.device, seen.ready) = (update.device_id, seen.greetings);
                        }
                    }
                }
            }
        });
    }

    /// The welcome, if this is the stream's first request.
    fn greet(&mut self, request: &pb::AttachRequest) -> Result<Option<pb::Welcome>, Refusal> {
        let Some(stream) = self.stream.as_mut().filter(|stream| stream.reception.is_none()) else {
            return Ok(None);
        };
        let hello = attach::hello(request.hello.clone(), Reach::default())?;
        let reception = *stream.reception.insert(std::mem::take(&mut self.next_reception));
        self.side.seen.send_modify(|seen| {
            seen.greetings += 1;
            (seen.journal, seen.greeted_position) = (hello.journal.to_string(), Some(hello.journal_position));
        });
        let brisk = matches!(reception, Reception::Brisk | Reception::Mute);
        Ok(Some(pb::Welcome {
            heartbeat_interval: Some(duration_to_wire(if brisk { BRISK_HEARTBEAT } else { USUAL_HEARTBEAT })),
            journal_rewound: reception == Reception::Rewound,
        }))
    }
}

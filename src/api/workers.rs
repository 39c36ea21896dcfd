//! `WorkerService`: one task per stream, which passes events in and instructions out.

use std::{pin::pin, time::Duration};

use futures_util::{Stream, StreamExt};
use prost::Message;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Home, Replies, Reply, open};
use crate::{
    auth::{Permission, Principal},
    engine::{Attachment, Outgoing},
    model::{Code, Refusal, WorkerEvent, limits},
    wire::{
        pb::{self, worker_service_server::WorkerService},
        service::attach,
        time::duration_to_wire,
    },
};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// Three heartbeats.
const SILENCE: Duration = Duration::from_secs(6);
/// How long word of what is saved may wait for an instruction to travel with.
const SAVED_WITHIN: Duration = Duration::from_millis(10);

#[tonic::async_trait]
impl WorkerService for Api {
    type AttachStream = Replies<pb::AttachResponse>;

    async fn attach(&self, request: Request<Streaming<pb::AttachRequest>>) -> Reply<Self::AttachStream> {
        let (caller, requests) = open(request, Permission::Attach)?;
        Ok(Response::new(attach_stream(self.homes.of(&caller.fleet)?.clone(), caller, requests)))
    }
}

/// The responses to a worker's requests. The task behind it ends when either side is dropped or goes silent,
/// or with the token.
pub fn attach_stream(
    home: Home,
    caller: Principal,
    requests: impl Stream<Item = Result<pb::AttachRequest, Status>> + Unpin + Send + 'static,
) -> Replies<pb::AttachResponse> {
    let (responses, receiver) = mpsc::channel(4);
    tokio::spawn(async move {
        let mut session =
            Session { home, responses, saved_events: 0, speak_at: Instant::now(), has_warned: false };
        let ended = tokio::select! {
            biased;
            refusal = caller.ended() => Err(refusal.into()),
            ended = session.run(&caller, requests) => ended,
        };
        if let Err(status) = ended {
            let _ = timeout(SILENCE, session.responses.send(Err(status))).await;
        }
    });
    Box::pin(ReceiverStream::new(receiver))
}

struct Session {
    home: Home,
    responses: mpsc::Sender<Result<pb::AttachResponse, Status>>,
    saved_events: u64,
    /// When to send a response even if it has nothing but `saved_events`.
    speak_at: Instant,
    has_warned: bool,
}

fn silent() -> Status {
    Refusal::new(
        Code::Unavailable,
        "STREAM_SILENT",
        "The stream was silent for three heartbeats. Attach again.",
    )
    .into()
}

impl Session {
    async fn run(
        &mut self,
        caller: &Principal,
        mut requests: impl Stream<Item = Result<pb::AttachRequest, Status>> + Unpin,
    ) -> Result<(), Status> {
        let Some(mut first) = timeout(SILENCE, requests.next()).await.map_err(|_| silent())?.transpose()?
        else {
            return Ok(());
        };
        let clock = self.sample(&first);
        let hello = attach::hello(first.hello.take(), caller.reach.clone())?;
        self.home.tokens.claim_worker(caller, &hello).await?;
        let attachment = self.home.engine.attach(&caller.fleet, &hello).await?;
        let heartbeat_interval = Some(duration_to_wire(HEARTBEAT));
        let welcome = Some(pb::Welcome { heartbeat_interval, journal_rewound: attachment.is_none() });
        self.send(pb::AttachResponse { welcome, clock, ..Default::default() }).await?;
        let Some(mut attachment) = attachment else { return Ok(()) };
        self.pass_in(caller, first, &mut attachment).await;

        let (mut heard_at, mut timer) = (Instant::now(), pin!(sleep_until(self.speak_at)));
        loop {
            if Instant::now() >= self.speak_at {
                self.send(pb::AttachResponse::default()).await?;
            }
            // Moving the timer is costly, and waking early is harmless.
            let next = self.speak_at.min(heard_at + SILENCE);
            if next < timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(next);
            }
            tokio::select! {
                biased;
                outgoing = attachment.next() => self.pass_out(outgoing?).await?,
                request = requests.next() => {
                    let Some(request) = request.transpose()? else {
                        return self.send(pb::AttachResponse::default()).await;
                    };
                    if let clock @ Some(_) = self.sample(&request) {
                        self.send(pb::AttachResponse { clock, ..Default::default() }).await?;
                    }
                    self.pass_in(caller, request, &mut attachment).await;
                    heard_at = Instant::now();
                }
                () = &mut timer => {
                    if heard_at.elapsed() >= SILENCE {
                        return Err(silent());
                    }
                }
            }
        }
    }

    fn sample(&self, request: &pb::AttachRequest) -> Option<pb::ClockSample> {
        let sample = |worker_clock| pb::ClockSample {
            worker_clock,
            receive_time: Some(self.home.engine.latest_time().into()),
        };
        (request.worker_clock != 0).then(|| sample(request.worker_clock))
    }

    async fn pass_out(&mut self, outgoing: Outgoing) -> Result<(), Status> {
        let mut response = pb::AttachResponse::default();
        match outgoing {
            Outgoing::Instructions(instructions) => {
                let mut bytes = 0;
                for instruction in instructions.into_iter().map(attach::instruction) {
                    let size = instruction.encoded_len() + 8;
                    if bytes + size > limits::REPLY_BYTES {
                        self.send(std::mem::take(&mut response)).await?;
                        bytes = 0;
                    }
                    bytes += size;
                    response.instructions.push(instruction);
                }
            }
            Outgoing::Saved(count) => {
                (self.saved_events, self.speak_at) =
                    (count, self.speak_at.min(Instant::now() + SAVED_WITHIN));
                return Ok(());
            }
            Outgoing::Draining => response.draining = true,
            Outgoing::Drained => response.drained = true,
            Outgoing::Replaced => {}
        }
        self.send(response).await
    }

    async fn send(&mut self, response: pb::AttachResponse) -> Result<(), Status> {
        let response = pb::AttachResponse { saved_events: self.saved_events, ..response };
        self.responses.send_timeout(Ok(response), SILENCE).await.map_err(|_| silent())?;
        self.speak_at = Instant::now() + HEARTBEAT / 2;
        Ok(())
    }

    async fn pass_in(&mut self, caller: &Principal, request: pb::AttachRequest, attachment: &mut Attachment) {
        let count = request.events.len();
        if count > 0 {
            let events: Vec<_> = request.events.into_iter().filter_map(attach::event).collect();
            let mut devices =
                events.iter().map(|(WorkerEvent::Device(id, _) | WorkerEvent::Report(id, _))| id);
            if !self.has_warned
                && let Some(device_id) = devices.find(|id| !caller.reach.admits_device_id(id))
            {
                self.has_warned = true;
                tracing::warn!(fleet = %caller.fleet, token = %caller.actor, %device_id, "A worker's device is outside its token's limits");
            }
            attachment.push(events, count, request.journal_position).await;
        }
        if request.draining {
            attachment.drain();
        }
    }
}

//! One stream to the server, and how long to wait before the next.

use std::time::Duration;

use tokio::{sync::mpsc, time::Instant};
use tonic::{Code, Status};

use super::{Link, Responses, WorkerError};
use crate::wire::pb;

/// Until the server names its own.
const HEARTBEAT: Duration = Duration::from_secs(2);
const SILENT_HEARTBEATS: u32 = 3;
/// Requests on their way out. When it is full, reports gather in the outbox.
const REQUESTS: usize = 2;

pub(super) struct Stream {
    pub requests: mpsc::Sender<pb::AttachRequest>,
    pub responses: Responses,
    pub heartbeat: Duration,
    pub heard: Instant,
    pub welcomed: bool,
    /// The next request is to carry the clock, and must go even if it has no events.
    pub heartbeat_due: bool,
    pub drained: bool,
    opened: Instant,
}

impl Stream {
    pub fn open(link: &impl Link, first: pb::AttachRequest) -> Self {
        let (requests, outgoing) = mpsc::channel(REQUESTS);
        // A new channel has room.
        let _ = requests.try_send(first);
        let now = Instant::now();
        Self {
            requests,
            responses: link.attach(outgoing),
            heartbeat: HEARTBEAT,
            heard: now,
            welcomed: false,
            heartbeat_due: false,
            drained: false,
            opened: now,
        }
    }

    pub fn silent_at(&self) -> Instant {
        self.heard + self.heartbeat * SILENT_HEARTBEATS
    }
}

pub(super) enum Ending {
    /// The replica is shutting down, or the journal took a new ID.
    Moved,
    Silent,
    Closed,
    Failed(Status),
}

#[derive(Default)]
pub(super) struct Backoff {
    short_streams: u32,
    replacements: u32,
    /// Whether this outage has been logged.
    told: bool,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(50);
    const LONGEST: Duration = Duration::from_millis(500);
    const SETTLED: Duration = Duration::from_secs(1);
    const RIVAL_PAUSE: Duration = Duration::from_secs(5);
    const RIVAL_GONE: Duration = Duration::from_secs(60);

    /// The pause before the next stream, or why there will be none.
    pub fn after(&mut self, stream: &Stream, ending: Ending) -> Result<Duration, WorkerError> {
        let lived = if stream.welcomed { stream.opened.elapsed() } else { Duration::ZERO };
        self.told &= !stream.welcomed;
        if lived >= Self::SETTLED {
            self.short_streams = 0;
        }
        if lived >= Self::RIVAL_GONE {
            self.replacements = 0;
        }
        let pause = (Self::FIRST * (1 << self.short_streams.min(4))).min(Self::LONGEST);
        self.short_streams = self.short_streams.saturating_add(1);
        let cause = match ending {
            Ending::Moved => return Ok(if pause == Self::FIRST { Duration::ZERO } else { pause }),
            Ending::Silent => "it has gone silent".to_owned(),
            Ending::Closed => "it ended the stream".to_owned(),
            Ending::Failed(status) => match status.code() {
                Code::Unauthenticated | Code::PermissionDenied => {
                    return Err(WorkerError::Token(status.message().to_owned()));
                }
                Code::InvalidArgument => return Err(WorkerError::Refused(status.message().to_owned())),
                Code::Aborted => return Ok(self.replaced().unwrap_or(pause)),
                _ => root_cause(&status),
            },
        };
        if !std::mem::replace(&mut self.told, true) {
            tracing::warn!(cause, "The server cannot be reached. Trying again until it can.");
        }
        Ok(pause)
    }

    fn replaced(&mut self) -> Option<Duration> {
        self.replacements += 1;
        if self.replacements < 3 {
            tracing::warn!("A newer stream with this worker's ID replaced ours. Attaching again.");
            return None;
        }
        tracing::error!("Another process keeps attaching with this worker's ID. Give each worker its own.");
        Some(Self::RIVAL_PAUSE)
    }
}

fn root_cause(status: &Status) -> String {
    std::iter::successors(std::error::Error::source(status), |error| error.source())
        .last()
        .map_or_else(|| status.message().to_owned(), ToString::to_string)
}

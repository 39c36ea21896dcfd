//! Reads every transition from the stream, on one replica after another, by its saved cursor.

use std::time::Duration;

use actonce::{
    client,
    model::{Cursor, Position},
    wire::time,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Code, Status};

use super::{
    checker::{Line, Stream},
    now,
};
use crate::harness::{
    pb::{self, command_service_client::CommandServiceClient, stream_outcomes_request::Start},
    within,
};

/// After this long without a response, it tries another replica.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Consumer {
    task: AbortOnDropHandle<Reader>,
    progress: Progress,
    stop: CancellationToken,
}

/// What the stream has shown so far.
#[derive(Clone)]
pub struct Progress(watch::Receiver<Mark>);

#[derive(Clone, Copy, Default)]
struct Mark {
    cursor: Option<Cursor>,
    lines: usize,
    created: u64,
    ended: u64,
    /// How old its last event was when it came.
    lag: Duration,
}

impl Progress {
    pub fn created(&self) -> u64 {
        self.0.borrow().created
    }

    pub fn lag(&self) -> Duration {
        self.0.borrow().lag
    }

    pub fn live(&self) -> u64 {
        let mark = self.0.borrow();
        mark.created.saturating_sub(mark.ended)
    }
}

impl Consumer {
    pub fn start(urls: Vec<String>) -> Self {
        let ((tell, progress), stop) = (watch::channel(Mark::default()), CancellationToken::new());
        let mut reader =
            Reader { lines: Vec::new(), marks: Vec::new(), tell, is_refused: false, refusals: 0 };
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            stopped.run_until_cancelled(reader.follow(&urls)).await;
            reader
        });
        Self { task: AbortOnDropHandle::new(task), progress: Progress(progress), stop }
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// All that it read up to the log's end, and how often it had to go back because its cursor was refused.
    pub async fn finish(mut self, end: &str) -> (Stream, usize) {
        let end: Position = end.parse::<Cursor>().unwrap().position;
        let has_arrived = |mark: &Mark| mark.cursor.is_some_and(|cursor| cursor.position >= end);
        drop(
            within("the stream to reach the log's end", self.progress.0.wait_for(has_arrived)).await.unwrap(),
        );
        self.stop.cancel();
        let reader = self.task.await.unwrap();
        (Stream { lines: reader.lines, was_refused: false }, reader.refusals)
    }
}

struct Reader {
    lines: Vec<Line>,
    /// One for each response.
    marks: Vec<Mark>,
    tell: watch::Sender<Mark>,
    is_refused: bool,
    refusals: usize,
}

impl Reader {
    async fn follow(&mut self, urls: &[String]) {
        let replicas: Vec<_> =
            urls.iter().map(|url| client::Server::new(url).unwrap().connection()).collect();
        for replica in replicas.iter().cycle() {
            while self.read(replica.clone()).await.is_some_and(|status| status.code() == Code::OutOfRange) {
                self.forget_a_response();
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Going back to a cursor that is taken must drop exactly what a rewind erased.
    fn forget_a_response(&mut self) {
        self.refusals += usize::from(!std::mem::replace(&mut self.is_refused, true));
        self.marks.pop();
        self.lines.truncate(self.last().lines);
    }

    fn last(&self) -> Mark {
        self.marks.last().copied().unwrap_or_default()
    }

    /// Reads until the stream breaks, with its error if it has one.
    async fn read(&mut self, replica: client::Connection) -> Option<Status> {
        let start = self.last().cursor.map_or(Start::FromBeginning(true), |it| Start::Cursor(it.to_string()));
        let request = pb::StreamOutcomesRequest { filter: None, start: Some(start), all_transitions: true };
        let mut responses = match timeout(
            PATIENCE,
            CommandServiceClient::new(replica).stream_outcomes(request),
        )
        .await
        .ok()?
        {
            Ok(responses) => responses.into_inner(),
            Err(status) => return Some(status),
        };
        loop {
            match timeout(PATIENCE, responses.message()).await.ok()? {
                Ok(response) => self.take(&response?),
                Err(status) => return Some(status),
            }
        }
    }

    fn take(&mut self, response: &pb::StreamOutcomesResponse) {
        let mut mark = self.last();
        for line in response.events.iter().map(Line::from) {
            mark.created += u64::from(line.from.is_none());
            mark.ended += u64::from(line.to.is_done() && line.from.is_none_or(|from| !from.is_done()));
            self.lines.push(line);
        }
        (mark.cursor, mark.lines, self.is_refused) = (response.cursor.parse().ok(), self.lines.len(), false);
        let newest =
            response.events.last().and_then(|event| time::timestamp(event.transition.as_ref()?.time?));
        mark.lag = newest.map_or(Duration::ZERO, |newest| now().since(newest));
        self.marks.push(mark);
        self.tell.send_replace(mark);
    }
}

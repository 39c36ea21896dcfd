//! The worker's one loop: it joins the stream, the attempts and the timers, and drains at the end.

use std::{pin::pin, time::Duration};

use futures_util::StreamExt;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::Status;

use super::{
    Clock, Devices, Handler, Journal, Link, Worker, WorkerError,
    attempts::Attempts,
    clock::Sample,
    connection::{Backoff, Ending, Stream},
};
use crate::{
    model::limits,
    wire::{self, pb},
};

/// How often waits are checked against their deadlines.
const TIDY_INTERVAL: Duration = Duration::from_millis(250);
/// How long a shutdown waits for the server once handlers have ended or been told to. Outcomes that
/// miss it stay in the journal for the next start.
const FAREWELL: Duration = Duration::from_secs(3);

struct Session<J, L, H> {
    hello: pb::Hello,
    link: L,
    clock: Clock,
    devices: Devices,
    attempts: Attempts<J, H>,
    stream: Option<Stream>,
    backoff: Backoff,
    probe_interval: Option<Duration>,
    drain_timeout: Duration,
    draining: bool,
    failure: Option<WorkerError>,
    due: Due,
}

/// When each timed step comes next.
#[derive(Default)]
struct Due {
    attach: Option<Instant>,
    heartbeat: Option<Instant>,
    tidy: Option<Instant>,
    probe: Option<Instant>,
    stop: Option<Instant>,
    exit: Option<Instant>,
}

pub(super) async fn run<J: Journal, L: Link>(
    worker: Worker<J, L>,
    handler: impl Handler,
    shutdown: impl Future,
) -> Result<(), WorkerError> {
    let Worker { hello, journal, link, devices, late_news, probe_interval, drain_timeout } = worker;
    let (clock, now) = (link.clock(), Instant::now());
    let attempts = Attempts::new(journal, handler, devices.clone(), late_news, clock.clone())
        .map_err(WorkerError::Journal)?;
    let mut session = Session {
        hello,
        link,
        clock,
        devices,
        attempts,
        stream: None,
        backoff: Backoff::default(),
        probe_interval,
        drain_timeout,
        draining: false,
        failure: None,
        due: Due { attach: Some(now), tidy: Some(now), ..Due::default() },
    };
    let (mut shutdown, mut timer) = (pin!(shutdown), pin!(sleep_until(now)));
    while !session.is_done() {
        let blocked = session.send();
        let next = session.next_step();
        // Moving the timer is costly, and waking early is harmless.
        if next < timer.deadline() {
            timer.as_mut().reset(next);
        }
        let (requests, responses) = session.stream.as_mut().map(|s| (&s.requests, &mut s.responses)).unzip();
        let may_read = responses.is_some() && !session.attempts.is_crowded();
        let response = tokio::select! {
            biased;
            _ = &mut shutdown, if !session.draining => {
                session.drain();
                continue;
            }
            () = &mut timer => {
                session.take_steps();
                timer.as_mut().reset(session.next_step());
                continue;
            }
            response = async { responses?.next().await }, if may_read => response,
            () = session.attempts.advance() => continue,
            // A closed channel is left to the responses, which say why.
            Some(()) = async { requests?.reserve().await.ok().map(drop) }, if blocked => continue,
            () = session.devices.changed() => continue,
        };
        session.receive(response).await;
    }
    // Saves the next start a needless replay. A stuck disk must not hold up the exit.
    session.attempts.stop();
    let _ = timeout(FAREWELL, session.attempts.flush()).await;
    session.failure.map_or(Ok(()), Err)
}

impl<J: Journal, L: Link, H: Handler> Session<J, L, H> {
    fn attach(&mut self) {
        let journal = self.attempts.journal();
        let (journal_id, journal_position) = (journal.id().to_string(), journal.position());
        let first = pb::AttachRequest {
            hello: Some(pb::Hello { journal_id, journal_position, ..self.hello.clone() }),
            events: Vec::new(),
            worker_clock: self.clock.to_wire(),
            draining: self.draining,
            journal_position,
        };
        self.stream = Some(Stream::open(&self.link, first));
    }

    /// Sends what there is to send. Returns whether some of it has to wait for room.
    fn send(&mut self) -> bool {
        let Some(stream) = self.stream.as_mut().filter(|stream| stream.welcomed) else { return false };
        while stream.heartbeat_due || self.attempts.outbox.waiting() > 0 || self.devices.table().has_news() {
            let Ok(room) = stream.requests.try_reserve() else { return true };
            let (heartbeat, events) =
                (std::mem::take(&mut stream.heartbeat_due), self.attempts.outbox.take(&self.devices));
            if heartbeat || !events.is_empty() {
                room.send(pb::AttachRequest {
                    hello: None,
                    events,
                    worker_clock: if heartbeat { self.clock.to_wire() } else { 0 },
                    draining: self.draining,
                    journal_position: self.attempts.journal().position(),
                });
            }
        }
        false
    }

    async fn receive(&mut self, response: Option<Result<pb::AttachResponse, Status>>) {
        let response = match response {
            Some(Ok(response)) => response,
            Some(Err(status)) => return self.detach(Ending::Failed(status)),
            None => return self.detach(Ending::Closed),
        };
        let Some(stream) = &mut self.stream else { return };
        stream.heard = Instant::now();
        stream.drained |= response.drained;
        if let Some(welcome) = response.welcome.filter(|_| !stream.welcomed) {
            if welcome.journal_rewound {
                return self.renew_journal().await;
            }
            let heartbeat = welcome.heartbeat_interval.and_then(wire::time::duration);
            stream.heartbeat = heartbeat.filter(|interval| !interval.is_zero()).unwrap_or(stream.heartbeat);
            // The first sample includes the time to connect, so ask for a tighter one at once.
            (stream.welcomed, stream.heartbeat_due) = (true, true);
            self.due.heartbeat = Some(stream.heard + stream.heartbeat);
            self.due.probe = self.probe_interval.and(Some(stream.heard));
            self.attempts.attached();
            tracing::info!(worker_id = self.hello.worker_id, "Attached.");
        }
        if let Some(sample) = response.clock.and_then(Sample::from_wire) {
            self.attempts.sampled(sample);
        }
        self.attempts.saved(response.saved_events);
        for instruction in response.instructions {
            self.attempts.instruct(instruction);
        }
        if response.draining {
            self.detach(Ending::Moved);
        }
    }

    async fn renew_journal(&mut self) {
        tracing::warn!("The journal is behind what the server has heard from it, so it takes a new ID.");
        self.detach(Ending::Moved);
        if let Err(error) = self.attempts.renew_journal().await {
            self.fail(WorkerError::Journal(error));
        }
    }

    fn detach(&mut self, ending: Ending) {
        let Some(stream) = self.stream.take() else { return };
        self.attempts.detached();
        self.due.heartbeat = None;
        match self.backoff.after(&stream, ending) {
            Ok(pause) => self.due.attach = Some(Instant::now() + pause),
            Err(error) => self.fail(error),
        }
    }

    /// Attaches no more, and lets running handlers finish so that their outcomes are kept.
    fn fail(&mut self, error: WorkerError) {
        (self.failure, self.due.attach) = (Some(error), None);
        if !self.draining {
            self.drain();
        }
    }

    fn drain(&mut self) {
        let stop = Instant::now() + self.drain_timeout.min(limits::DURATION);
        (self.draining, self.due.stop, self.due.exit) = (true, Some(stop), Some(stop + FAREWELL));
        if let Some(stream) = &mut self.stream {
            stream.heartbeat_due = true;
        }
    }

    fn is_done(&mut self) -> bool {
        let Some(exit) = self.due.exit else { return false };
        let now = Instant::now();
        let serving = self.stream.as_ref().is_some_and(|stream| stream.welcomed && !stream.drained);
        if serving || !self.attempts.is_idle() {
            return now >= exit;
        }
        self.due.exit = Some(exit.min(now + FAREWELL));
        now >= exit || self.attempts.is_saved() || self.failure.is_some()
    }

    fn next_step(&self) -> Instant {
        let Due { attach, heartbeat, tidy, probe, stop, exit } = self.due;
        let silent = self.stream.as_ref().map(Stream::silent_at);
        let steps = [attach, heartbeat, tidy, probe, stop, exit, silent, self.attempts.next_announcement()];
        steps.into_iter().flatten().min().unwrap_or_else(Instant::now)
    }

    fn take_steps(&mut self) {
        let now = Instant::now();
        // Whether a step has come. If so, it comes `again` after that long.
        let has_come = |step: &mut Option<Instant>, again: Option<Duration>| {
            step.take_if(|time| *time <= now).inspect(|_| *step = again.map(|pause| now + pause)).is_some()
        };
        self.attempts.announce_due(now);
        if let Some(stream) = &mut self.stream {
            stream.heartbeat_due |= has_come(&mut self.due.heartbeat, Some(stream.heartbeat));
            if now >= stream.silent_at() {
                self.detach(Ending::Silent);
            }
        }
        if has_come(&mut self.due.attach, None) {
            self.attach();
        }
        if has_come(&mut self.due.tidy, Some(TIDY_INTERVAL)) {
            self.attempts.tidy();
        }
        if has_come(&mut self.due.probe, self.probe_interval) {
            self.attempts.probes.ask_all();
        }
        if has_come(&mut self.due.stop, None) {
            self.attempts.stop();
        }
    }
}

//! One connection, from the login to its end. Nothing written in it is ever written again.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::atomic::Ordering,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Buf;
use futures_util::FutureExt;
use tokio::{
    io::{AsyncReadExt, AsyncWrite},
    sync::oneshot,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Connection, Listener, Sent, Version, Waiting,
    connection::End,
    packets::{Codec, FILTERS_PER_PACKET, Incoming},
};
use crate::{
    adapters::net::{Stream, discard_after},
    worker::{Cause, Setback},
};

/// A broker that owes an answer and says nothing for this long is lost.
const SILENCE: Duration = Duration::from_secs(10);
const PING_AFTER: Duration = Duration::from_secs(5);
/// After a longer gap the link is tested first, so that a command is not written into a dead one.
const TRUSTED_FOR: Duration = Duration::from_millis(20);
/// With less time left, a command would risk a reset that fails its whole batch.
const LEAST_TIME: Duration = Duration::from_millis(50);
const BATCH_BYTES: usize = 256 * 1024;
/// More than a socket holds.
const BACKLOG_BYTES: usize = 8 << 20;

pub(super) struct Session<'a> {
    connection: &'a mut Connection,
    stream: Stream,
    codec: Codec,
    unflushed: bool,
    heard: Instant,
    /// When the last round ended, and how long it took.
    answered: (Instant, Duration),
    round: Option<Round>,
    /// It waits for the link to be tested.
    next: Option<Waiting>,
    subscribed: BTreeSet<String>,
    ready: bool,
}

/// What the broker has yet to answer.
struct Round {
    began: Instant,
    deadline: Option<Instant>,
    publications: Vec<oneshot::Sender<()>>,
    /// By packet ID, the filters that it must grant.
    subscriptions: BTreeMap<u16, Vec<String>>,
    pong: bool,
}

impl Round {
    fn new() -> Self {
        let began = Instant::now();
        Self { began, deadline: None, publications: Vec::new(), subscriptions: BTreeMap::new(), pong: false }
    }
}

impl<'a> Session<'a> {
    pub async fn open(connection: &'a mut Connection, version: Version) -> Result<Self, End> {
        let opening = async {
            let (stream, now) = (connection.target.endpoint.connect().await?, Instant::now());
            let mut codec = Codec::new(version);
            codec.connect(&connection.target)?;
            let answered = (now, Duration::ZERO);
            let mut session = Self {
                connection,
                stream,
                codec,
                unflushed: true,
                heard: now,
                answered,
                round: None,
                next: None,
                subscribed: BTreeSet::new(),
                ready: false,
            };
            loop {
                poll_fn(|task| {
                    exchange(&mut session.stream, &mut session.codec, &mut session.unflushed, task)
                })
                .await?;
                match session.codec.read(now)? {
                    None => {}
                    Some(Incoming::Accepted) => return Ok(session),
                    Some(Incoming::WrongVersion) => return Err(End::WrongVersion),
                    Some(Incoming::Denied { reason, lasting: true }) => {
                        return Err(End::Refused(format!(
                            "it said {reason}. Check the user name, password and client ID."
                        )));
                    }
                    Some(Incoming::Denied { reason, .. }) => return Err(format!("it said {reason}").into()),
                    Some(_) => return Err(End::Broken("it did not answer the login".into())),
                }
            }
        };
        timeout(SILENCE, opening).await.unwrap_or_else(|_| Err(End::Broken("it did not answer".into())))
    }

    pub fn is_ready(&self) -> bool {
        self.ready
    }

    pub async fn run(&mut self, listener: &impl Listener) -> Result<Infallible, End> {
        let shared = self.connection.shared.clone();
        shared.resubscribe.store(true, Ordering::SeqCst);
        loop {
            while let Some(packet) = self.codec.read(self.heard)? {
                self.hear(packet, listener)?;
            }
            if self.round.is_none() {
                self.round = self.plan(listener)?;
                if self.round.is_some() {
                    self.codec.ping()?;
                    self.unflushed = true;
                }
            }
            let idle = self.round.is_none();
            let alarm = self.round.as_ref().map_or(self.answered.0 + PING_AFTER, |round| {
                let silent = self.heard.max(round.began) + SILENCE;
                round.deadline.map_or(silent, |deadline| deadline.min(silent))
            });
            // Checked here, since a timer that is past due can still be pending when first polled.
            if !idle && alarm <= Instant::now() {
                self.hear_what_has_come(listener).await?;
                if self.round.is_some() {
                    return Err(End::Broken("it did not answer in time".into()));
                }
                continue;
            }
            tokio::select! {
                biased;
                () = sleep_until(alarm) => {}
                read = poll_fn(|task| exchange(&mut self.stream, &mut self.codec, &mut self.unflushed, task)) => {
                    read?;
                    self.heard = Instant::now();
                }
                () = shared.woken.notified(), if idle => {}
                Some(waiting) = self.connection.queue.recv(), if idle => self.next = Some(waiting),
            }
        }
    }

    /// If it was this process that stalled, the answers are in the socket, and hanging up would lose them.
    /// It writes nothing, and waits for nothing.
    async fn hear_what_has_come(&mut self, listener: &impl Listener) -> Result<(), End> {
        // Lets the runtime look at the socket.
        tokio::task::yield_now().await;
        while self.codec.input.len() < BACKLOG_BYTES {
            self.codec.input.reserve(64 * 1024);
            let read = tokio::task::unconstrained(self.stream.read_buf(&mut self.codec.input));
            let Some(Ok(1..)) = read.now_or_never() else { break };
            self.heard = Instant::now();
        }
        while let Some(packet) = self.codec.read(self.heard)? {
            self.hear(packet, listener)?;
        }
        Ok(())
    }

    fn hear(&mut self, packet: Incoming, listener: &impl Listener) -> Result<(), End> {
        match (packet, &mut self.round) {
            (Incoming::Message(message), _) => listener.message(message),
            (Incoming::Dismissed(reason), _) => return Err(format!("it hung up, saying {reason}").into()),
            (Incoming::Pong, Some(round)) => round.pong = true,
            (Incoming::Subscribed { id, granted }, Some(round)) => {
                let filters = round.subscriptions.remove(&id).unwrap_or_default();
                if let Some((filter, _)) = filters.iter().zip(granted).find(|(_, granted)| !granted) {
                    return Err(End::Refused(format!(
                        "it refused a subscription to {filter:?}. Allow that in its access list."
                    )));
                }
            }
            _ => {}
        }
        if let Some(round) = self.round.take_if(|round| round.pong && round.subscriptions.is_empty()) {
            // Retained messages make a round of subscriptions slow, which says nothing of the link.
            let took = if round.deadline.is_some() { round.began.elapsed() } else { Duration::ZERO };
            self.answered = (Instant::now(), took);
            round.publications.into_iter().for_each(|taken| _ = taken.send(()));
            if !std::mem::replace(&mut self.ready, true) {
                let (broker, version) = (&self.connection.target.endpoint, self.codec.version);
                tracing::info!("Connected to the broker at {broker} with MQTT {version}.");
                listener.connected();
            }
        }
        Ok(())
    }

    /// Encodes the next round, if there is anything to do.
    fn plan(&mut self, listener: &impl Listener) -> Result<Option<Round>, End> {
        self.next = self.next.take().or_else(|| self.connection.queue.try_recv().ok());
        let quiet = self.answered.0.elapsed();
        let round = if self.connection.shared.resubscribe.swap(false, Ordering::SeqCst) {
            self.subscribe(listener)?
        } else if self.next.is_some() && quiet <= TRUSTED_FOR {
            self.batch()
        } else if self.next.is_some() || quiet >= PING_AFTER {
            Round::new()
        } else {
            return Ok(None);
        };
        discard_after(&self.stream, round.deadline.map_or(SILENCE, |deadline| deadline - Instant::now()))?;
        Ok(Some(round))
    }

    fn subscribe(&mut self, listener: &impl Listener) -> Result<Round, End> {
        let (mut round, wanted, mut id) = (Round::new(), listener.subscriptions(), 0u16);
        let mut next_id = || {
            id = id % u16::MAX + 1;
            id
        };
        let lasting = BTreeSet::from_iter(wanted.lasting);
        let passing = BTreeSet::from_iter(wanted.retained_only);
        let new: Vec<_> = lasting.difference(&self.subscribed).cloned().collect();
        for filters in new.chunks(FILTERS_PER_PACKET) {
            let id = next_id();
            self.codec.subscribe(id, filters)?;
            round.subscriptions.insert(id, filters.into());
        }
        let replays: Vec<_> = passing.iter().filter(|it| new.binary_search(it).is_err()).cloned().collect();
        for filters in replays.chunks(FILTERS_PER_PACKET) {
            self.codec.subscribe(next_id(), filters)?;
        }
        let unwanted: Vec<_> =
            self.subscribed.union(&passing).filter(|it| !lasting.contains(*it)).cloned().collect();
        for filters in unwanted.chunks(FILTERS_PER_PACKET) {
            self.codec.unsubscribe(next_id(), filters)?;
        }
        self.subscribed = lasting;
        Ok(round)
    }

    fn batch(&mut self) -> Round {
        let (mut round, now) = (Round::new(), self.connection.shared.clock.now());
        let needed = (self.answered.1 * 2).clamp(LEAST_TIME, Duration::from_secs(1));
        while self.codec.output.len() < BATCH_BYTES
            && let Some(waiting) = self.next.take().or_else(|| self.connection.queue.try_recv().ok())
        {
            let Waiting { publication, deadline, verdict } = waiting;
            let (left, before) = (deadline.saturating_sub(now), self.codec.output.len());
            if left < needed {
                let message = "Too little time was left to reach the broker, so this was not sent.";
                let _ = verdict.send(Err(Setback::NotSent(Cause::new("START_DEADLINE", message))));
            } else if let Err(problem) = self.codec.publish(publication, left) {
                let message = format!("The broker would not take this message: {problem}.");
                let _ = verdict.send(Err(Setback::Rejected(Cause::new("UNPUBLISHABLE", message))));
            } else {
                let (tell, taken) = oneshot::channel();
                if verdict.send(Ok(Sent { at: round.began, taken })).is_err() {
                    // Its owner has given up, and said "not sent".
                    self.codec.output.truncate(before);
                    continue;
                }
                round.publications.push(tell);
                round.deadline = round.deadline.into_iter().chain([round.began + left]).min();
            }
        }
        round
    }
}

/// Writes what it can, and ends once it has read something. A broker may not read while it cannot write.
fn exchange(
    stream: &mut Stream,
    codec: &mut Codec,
    unflushed: &mut bool,
    task: &mut Context,
) -> Poll<io::Result<()>> {
    while !codec.output.is_empty()
        && let Poll::Ready(written) = Pin::new(&mut *stream).poll_write(task, &codec.output)?
    {
        codec.output.advance(written);
    }
    if *unflushed && codec.output.is_empty() {
        *unflushed = Pin::new(&mut *stream).poll_flush(task)?.is_pending();
    }
    codec.input.reserve(16 * 1024);
    Poll::Ready(match ready!(pin!(stream.read_buf(&mut codec.input)).poll(task))? {
        0 => Err(io::Error::other("it closed the connection")),
        _ => Ok(()),
    })
}

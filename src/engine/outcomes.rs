//! Reads the audit log from a cursor, with no gap and no repeat.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::{
    Engine, Extent, shutting_down,
    tail::{Interest, Tail},
    writer::Message,
};
use crate::model::{
    Code, CommandFilter, Cursor, Entry, Fleet, Page, Position, Reach, Refusal, Transition, limits,
};

/// A stream with nothing to say still gives its cursor this often.
const IDLE: Duration = Duration::from_secs(10);

pub enum Start {
    Now,
    Beginning,
    After(Cursor),
}

pub struct Event {
    page: Arc<Page>,
    entry: usize,
    transition: usize,
}

impl Event {
    pub fn entry(&self) -> &Entry {
        &self.page.entries[self.entry]
    }

    pub fn transition(&self) -> &Transition {
        &self.entry().transitions[self.transition]
    }

    /// Makes it a copy of its own, without what a limited token may not see.
    pub(super) fn conceal(&mut self, reach: &Reach) {
        let mut entry = Entry { transitions: vec![self.transition().clone()], ..self.entry().clone() };
        reach.conceal_cause(&mut entry.transitions[0].cause);
        let page = Arc::new(Page { position: self.page.position, entries: vec![entry] });
        *self = Self { page, entry: 0, transition: 0 };
    }
}

pub struct Events {
    pub events: Vec<Event>,
    pub cursor: Cursor,
}

pub struct OutcomeReader {
    engine: Engine,
    fleet: Fleet,
    filter: CommandFilter,
    all_transitions: bool,
    tail: Arc<Tail>,
    _interest: Interest,
    keys: Option<Arc<[String]>>,
    cursor: Cursor,
    /// Read and not yet handed out, up to and including `read_to`.
    pages: VecDeque<Arc<Page>>,
    read_to: Position,
    answer_by: Instant,
}

impl Engine {
    pub async fn outcomes(
        &self,
        fleet: &Fleet,
        start: Start,
        filter: CommandFilter,
        all_transitions: bool,
    ) -> Result<OutcomeReader, Refusal> {
        let handle = self.handle(fleet);
        let interest = handle.tail.subscribe();
        let _ = handle.inbox.send(Message::Wake);
        let extent = self.0.store.extent(fleet).await?;
        let cursor = match start {
            Start::Now => Cursor::after(extent.head.epoch, extent.head.position),
            Start::Beginning => Cursor::after(extent.head.epoch, extent.pruned),
            Start::After(cursor) => extent.carry(cursor)?,
        };
        Ok(OutcomeReader {
            engine: self.clone(),
            fleet: fleet.clone(),
            keys: filter.keys().map(Into::into),
            filter,
            all_transitions,
            tail: handle.tail,
            _interest: interest,
            cursor,
            pages: VecDeque::new(),
            read_to: cursor.passed(),
            answer_by: Instant::now(),
        })
    }
}

impl Extent {
    /// The same place in the current epoch, if the log can continue from there without a gap.
    fn carry(&self, cursor: Cursor) -> Result<Cursor, Refusal> {
        let refuse = |reason, cause| {
            let message = format!("{cause} List the commands again, and stream from that listing's cursor.");
            Err(Refusal::new(Code::OutOfRange, reason, message))
        };
        let fork = self.forks.iter().find(|(epoch, _)| *epoch == cursor.epoch).map(|(_, position)| *position);
        let end = if cursor.epoch == self.head.epoch { Some(self.head.position) } else { fork };
        if end.is_none_or(|end| cursor.reached() > end) {
            return refuse(
                "CURSOR_FROM_ANOTHER_HISTORY",
                "The cursor is from another fleet, or from before a restore.",
            );
        }
        if cursor.passed() < self.pruned {
            return refuse("CURSOR_PRUNED", "Events after the cursor have passed the history retention.");
        }
        Ok(Cursor { epoch: self.head.epoch, ..cursor })
    }
}

impl OutcomeReader {
    /// The next events that match. The first call answers at once, and no call waits longer than ten seconds.
    pub async fn next(&mut self) -> Result<Events, Refusal> {
        let draining = self.engine.0.draining.clone();
        loop {
            if draining.is_cancelled() {
                return Err(shutting_down());
            }
            let is_at_head = self.pages.is_empty() && !self.read().await?;
            let events = self.take();
            if !events.is_empty() || Instant::now() >= self.answer_by {
                self.answer_by = Instant::now() + IDLE;
                if let Some(first) = events.first() {
                    self.engine
                        .0
                        .metrics
                        .streamed(&self.fleet, self.engine.now().since(first.transition().time));
                }
                return Ok(Events { events, cursor: self.cursor });
            }
            if is_at_head {
                let until = timeout_at(self.answer_by, draining.cancelled());
                self.read_to =
                    self.tail.pass((self.cursor.epoch, self.read_to), self.keys.clone(), until).await;
            } else {
                tokio::task::yield_now().await;
            }
        }
    }

    /// False if there was nothing new.
    async fn read(&mut self) -> Result<bool, Refusal> {
        let before = self.read_to;
        if let Some((pages, read_to)) = self.tail.after(self.cursor.epoch, before) {
            (self.pages, self.read_to) = (pages.into(), read_to);
        } else {
            let (pages, extent) = self.engine.0.store.pages(&self.fleet, before).await?;
            self.cursor = extent.carry(self.cursor)?;
            self.read_to = pages.last().map_or(extent.head.position, |last| last.position);
            self.pages = pages.into_iter().map(Arc::new).collect();
        }
        Ok(self.read_to > before)
    }

    /// As many matching events as fit in one response, moving the cursor past all that was looked at.
    fn take(&mut self) -> Vec<Event> {
        let (mut events, mut bytes) = (Vec::new(), 0);
        while let Some(page) = self.pages.front() {
            let skip = if page.position == self.cursor.position { self.cursor.index } else { 0 };
            let mut first = 0;
            for (entry_index, entry) in page.entries.iter().enumerate() {
                let transitions = if self.filter.matches_entry(entry) { &entry.transitions[..] } else { &[] };
                for (index, transition) in transitions.iter().enumerate() {
                    let is_wanted = self.all_transitions || transition.to.is_done();
                    if first + index < skip || !is_wanted || !self.filter.matches_transition(transition) {
                        continue;
                    }
                    bytes += entry.event_bytes() + transition.cause.message.len();
                    if bytes > limits::REPLY_BYTES && !events.is_empty() {
                        self.cursor = Cursor { position: page.position, index: first + index, ..self.cursor };
                        return events;
                    }
                    events.push(Event { page: page.clone(), entry: entry_index, transition: index });
                }
                first += entry.transitions.len();
            }
            self.pages.pop_front();
        }
        if self.read_to >= self.cursor.position {
            self.cursor = Cursor::after(self.cursor.epoch, self.read_to);
        }
        events
    }
}

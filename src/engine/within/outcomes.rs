//! The events that a token sees.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::Within;
use crate::{
    engine::{Events, OutcomeReader, Start},
    model::{CommandFilter, Refusal},
};

/// A response whose events were all out of reach is passed on, for its cursor, at most this often.
const QUIET: Duration = Duration::from_secs(1);

pub struct EventReader {
    within: Within,
    reader: OutcomeReader,
    /// Read, and not yet checked against the devices' labels.
    unchecked: Option<Events>,
    quiet_until: Instant,
}

impl Within {
    pub async fn outcomes(
        &self,
        start: Start,
        filter: CommandFilter,
        all_transitions: bool,
    ) -> Result<EventReader, Refusal> {
        let filter = CommandFilter { reach: self.reach.clone(), ..filter };
        let reader = self.engine.outcomes(&self.fleet, start, filter, all_transitions).await?;
        Ok(EventReader { within: self.clone(), reader, unchecked: None, quiet_until: Instant::now() })
    }
}

impl EventReader {
    /// As [`OutcomeReader::next`].
    pub async fn next(&mut self) -> Result<Events, Refusal> {
        let reach = &self.within.reach;
        if !reach.is_limited() {
            return self.reader.next().await;
        }
        loop {
            if self.unchecked.is_none() {
                self.unchecked = Some(self.reader.next().await?);
            }
            let events = self.unchecked.iter().flat_map(|read| &read.events);
            let devices: BTreeSet<_> = events.map(|event| event.entry().device_id.clone()).collect();
            let admitted = self.within.admitted(devices).await?;
            let Some(mut read) = self.unchecked.take() else { continue };
            read.events.retain(|event| admitted.contains(&event.entry().device_id));
            read.events.iter_mut().for_each(|event| event.conceal(reach));
            if !read.events.is_empty() || Instant::now() >= self.quiet_until {
                self.quiet_until = Instant::now() + QUIET;
                return Ok(read);
            }
        }
    }
}

//! A page as a stream of server-sent events.
//!
//! Each event is the whole page as it then stands, so a reader that was away has neither a gap nor a
//! repeat, and any number of commits between two events cost the same as one.

use std::{convert::Infallible, time::Duration};

use axum::{
    http::{HeaderMap, header},
    response::{IntoResponse, Response, Sse, sse::Event},
};
use futures_util::stream;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Page, Visit};
use crate::{
    engine::Head,
    model::{Code, Refusal},
};

/// The least time between two events.
const PACE: Duration = Duration::from_millis(500);
/// A page is also drawn this often without a commit, as workers leave and readings age without one.
const BEAT: Duration = Duration::from_secs(2);
const LOOK: Duration = Duration::from_millis(200);
/// A page rests this many times as long as it took to draw.
const REST: u32 = 9;

pub fn is_asked_for(headers: &HeaderMap) -> bool {
    headers.get(header::ACCEPT).is_some_and(|accept| accept == "text/event-stream")
}

/// A browser's `EventSource` cannot read a status or a body, so the cause goes as an event.
pub fn refuse(refusal: &Refusal) -> Response {
    Sse::new(stream::iter([Ok::<_, Infallible>(problem(refusal))])).into_response()
}

fn problem(refusal: &Refusal) -> Event {
    let data = json!({ "message": refusal.message, "signedOut": refusal.code == Code::Unauthenticated });
    Event::default().event("problem").data(data.to_string())
}

pub fn stream(page: Page, visit: Visit) -> Response {
    let follower = Follower {
        page,
        visit,
        head: None,
        sent: String::new(),
        rest_until: Instant::now(),
        drawn: Instant::now(),
    };
    let events = stream::unfold(Some(follower), async |follower| {
        let mut follower = follower?;
        let (who, engine) = (follower.visit.who.clone(), follower.visit.console.engine.clone());
        let next = tokio::select! {
            biased;
            refusal = who.ended() => Err(refusal),
            () = engine.draining().cancelled() => return None,
            next = follower.next() => next,
        };
        Some(match next {
            Ok(event) => (Ok::<_, Infallible>(event), Some(follower)),
            Err(refusal) => (Ok(problem(&refusal)), None),
        })
    });
    ([("x-accel-buffering", "no")], Sse::new(events)).into_response()
}

struct Follower {
    page: Page,
    visit: Visit,
    head: Option<Head>,
    sent: String,
    drawn: Instant,
    rest_until: Instant,
}

impl Follower {
    async fn next(&mut self) -> Result<Event, Refusal> {
        let unchanged = Event::default().event("beat").data("-");
        if self.rest_until > Instant::now() + BEAT {
            sleep(BEAT).await;
            return Ok(unchanged);
        }
        sleep_until(self.rest_until).await;
        loop {
            let head = self.visit.console.store.extent(&self.visit.who.fleet).await?.head;
            if self.head.replace(head) != Some(head) || self.drawn.elapsed() >= BEAT {
                break;
            }
            sleep(LOOK).await;
        }
        self.drawn = Instant::now();
        let html = self.page.draw(&self.visit).await?;
        self.rest_until = Instant::now() + PACE.max(self.drawn.elapsed() * REST);
        if html == self.sent {
            return Ok(unchanged);
        }
        self.sent = html;
        Ok(Event::default().event("page").data(json!(self.sent).to_string()))
    }
}

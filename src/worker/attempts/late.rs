//! Outcomes that a device gives after its handler has returned.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;

use super::{Attempts, Conclusion, Input, rules};
use crate::{
    model::Fence,
    model::Secrets,
    wire::pb,
    worker::{
        Attempt, Handler, Journal,
        devices::News,
        journal::{Key, Record},
        reports,
    },
};

/// Beyond this many at once, a query is answered from the journal alone. The server asks again.
const RECALLS: usize = 256;
const RECALL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Late {
    pub key: Key,
    pub fence: Fence,
    report: pb::Report,
    /// The query that this answers, and the journal's own answer to it.
    asked: Option<(Attempt, pb::Report)>,
}

impl From<News> for Input {
    fn from(news: News) -> Self {
        match news {
            News::Outcome { key, fence, outcome } => {
                let report = reports::of_outcome(outcome, &Secrets::default());
                Self::Late(Box::new(Late { key, fence, report, asked: None }))
            }
            News::Reachable(attempt) => Self::Query(attempt),
        }
    }
}

impl<J: Journal, H: Handler> Attempts<J, H> {
    /// Puts a query to the handler before it is answered with `unknown`.
    pub(super) fn recall(&mut self, attempt: Attempt, unknown: pb::Report) {
        let (key, fence) = (attempt.key(), attempt.fence);
        if self.recalls.len() >= RECALLS {
            return self.answer(&key, fence, unknown);
        }
        let handler = self.supervisor.handler.clone();
        self.recalls.spawn(async move {
            let asking = AssertUnwindSafe(async { handler.recall(&attempt).await }).catch_unwind();
            let report = match tokio::time::timeout(RECALL_TIMEOUT, asking).await {
                Ok(Ok(Some(outcome))) => reports::of_outcome(outcome, &Secrets::default()),
                Ok(Ok(None) | Err(_)) | Err(_) => unknown.clone(),
            };
            Late { key, fence, report, asked: Some((attempt, unknown)) }
        });
    }

    pub(super) fn settle(&mut self, record: &Record, Late { key, fence, report, asked }: Late) {
        let run = record.run.as_ref();
        let settled = match (report.status(), &asked) {
            (pb::ReportStatus::Unknown, _) => None,
            (pb::ReportStatus::NotSent, asked) => asked.as_ref().and_then(|(attempt, _)| {
                // The device's word clears the record only if no other attempt is in doubt.
                run.filter(|run| run.fence == fence && run.is_unknown() && !run.follows_unknown)?;
                Some(rules::with_bar(record, attempt, None, report.clone().into()))
            }),
            _ => {
                let replied = report.evidence() == pb::Evidence::DeviceReply;
                let handed_off = |stored: pb::Report| {
                    stored.status() == pb::ReportStatus::Succeeded
                        && stored.evidence() == pb::Evidence::Worker
                };
                let improves = run.is_some_and(|run| {
                    let about_it = run.fence == fence || report.status() == pb::ReportStatus::Succeeded;
                    about_it && (run.is_unknown() || (replied && run.outcome().is_some_and(handed_off)))
                });
                if !improves {
                    self.supervisor.handler.recorded(&key.device, &key.command, fence);
                    // The server knows a repeat from a contradiction, and keeps the latter.
                    return self.answer(&key, fence, report);
                }
                Some(rules::with_outcome(record, &report))
            }
        };
        match (settled, asked) {
            (Some(record), _) => {
                self.conclude(Conclusion { record: Arc::new(record), fence, report, ran: None })
            }
            (None, Some((_, unknown))) => self.answer(&key, fence, unknown),
            (None, None) => {}
        }
    }
}

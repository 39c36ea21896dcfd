//! Decides from a record alone how to answer a delivery or a query. No I/O and no clock.

use std::sync::Arc;

use crate::{
    model::{Fence, JournalId, ReportStatus, Timestamp},
    wire::pb,
    worker::{
        Attempt,
        journal::{Bar, Record, Run},
        reports::{self, Finding, ID_REUSED, INTERRUPTED, NEVER_BEGUN, NO_RECORD, OTHER_JOURNAL},
    },
};

/// What the journal may vouch for.
pub struct Witness<'a> {
    pub journal: &'a JournalId,
    /// Records kept only until then may be gone.
    pub forgotten_through: Timestamp,
}

pub enum Verdict {
    Answer(pb::Report),
    /// Bar the attempt durably for this cause, and then give the answer.
    Bar {
        cause: Arc<pb::Report>,
        answer: pb::Report,
    },
}

impl Verdict {
    pub fn bar(finding: Finding, status: ReportStatus) -> Self {
        Self::Bar { cause: finding.report(status).into(), answer: finding.report(status) }
    }
}

impl Witness<'_> {
    /// `None` if nothing in the record keeps the attempt from beginning.
    pub fn delivery(&self, record: &Record, attempt: &Attempt, delivery: &pb::Delivery) -> Option<Verdict> {
        if let Some(run) = &record.run {
            if *record.fingerprint != *delivery.fingerprint {
                return Some(if is_open(record, attempt) {
                    Verdict::bar(ID_REUSED, ReportStatus::Rejected)
                } else {
                    Verdict::Answer(ID_REUSED.report(ReportStatus::Rejected))
                });
            }
            if !(delivery.repeatable && run.is_unknown() && is_open(record, attempt)) {
                return Some(Verdict::Answer(self.stored(record, run, attempt)));
            }
        }
        self.cannot_vouch(attempt).or_else(|| barred(record, attempt)).map(Verdict::Answer)
    }

    pub fn query(&self, record: &Record, attempt: &Attempt) -> Verdict {
        let Some(run) = &record.run else {
            let answer = self.cannot_vouch(attempt).or_else(|| barred(record, attempt));
            return answer.map_or_else(|| Verdict::bar(NEVER_BEGUN, ReportStatus::NotSent), Verdict::Answer);
        };
        // Even if this attempt never began, "not sent" would hide the one that did.
        let answer = self.stored(record, run, attempt);
        if run.is_unknown() && is_open(record, attempt) && self.cannot_vouch(attempt).is_none() {
            return Verdict::Bar { cause: NEVER_BEGUN.report(ReportStatus::NotSent).into(), answer };
        }
        Verdict::Answer(answer)
    }

    fn stored(&self, record: &Record, run: &Run, attempt: &Attempt) -> pb::Report {
        // That attempt was another command under the same ID, so the stored outcome is not its own.
        let refused =
            |bar: &&Bar| bar.fence == attempt.fence && bar.report.status() == pb::ReportStatus::Rejected;
        if let Some(bar) = record.bar.as_ref().filter(refused) {
            return duplicate(&bar.report);
        }
        let outcome = outcome(run);
        let denies_effect =
            outcome.status() == pb::ReportStatus::Rejected || outcome.effect() == pb::Effect::None;
        // A run without effect clears another attempt only if this journal would know had that one begun.
        let doubt = (denies_effect && attempt.fence != run.fence).then(|| {
            self.cannot_vouch(attempt).or_else(|| run.follows_unknown.then(|| INTERRUPTED.unknown()))
        });
        pb::Report { duplicate: true, ..doubt.flatten().unwrap_or(outcome) }
    }

    fn cannot_vouch(&self, attempt: &Attempt) -> Option<pb::Report> {
        if attempt.fence == Fence(0) || attempt.keep_until <= self.forgotten_through {
            return Some(NO_RECORD.unknown());
        }
        (attempt.journal_id != *self.journal).then(|| OTHER_JOURNAL.unknown())
    }

    /// All that a record has to tell the server, oldest first.
    pub fn replay(&self, record: &Record) -> Vec<pb::Report> {
        let run = record.run.as_ref().map(|run| (run.fence, outcome(run)));
        let bar = record
            .bar
            .as_ref()
            .filter(|bar| run.as_ref().is_none_or(|(fence, _)| bar.fence > *fence))
            .map(|bar| (bar.fence, self.vouched(pb::Report::clone(&bar.report), &bar.journal)));
        run.into_iter()
            .chain(bar)
            .map(|(fence, report)| reports::addressed(report, &record.key, fence))
            .collect()
    }

    /// A journal that took a new ID no longer proves "not sent" for what went to the old one.
    pub fn vouched(&self, report: pb::Report, dispatched_to: &JournalId) -> pb::Report {
        let void = report.status() == pb::ReportStatus::NotSent && dispatched_to != self.journal;
        if void { OTHER_JOURNAL.unknown() } else { report }
    }
}

/// Whether the attempt is newer than every one that was run or barred.
fn is_open(record: &Record, attempt: &Attempt) -> bool {
    record.run.as_ref().is_none_or(|run| run.fence < attempt.fence) && barred(record, attempt).is_none()
}

fn barred(record: &Record, attempt: &Attempt) -> Option<pb::Report> {
    record.bar.as_ref().filter(|bar| bar.fence >= attempt.fence).map(|bar| duplicate(&bar.report))
}

fn outcome(run: &Run) -> pb::Report {
    run.outcome().unwrap_or_else(|| INTERRUPTED.unknown())
}

fn duplicate(report: &pb::Report) -> pb::Report {
    pb::Report { duplicate: true, ..report.clone() }
}

/// The record once the attempt has begun.
pub fn begun(record: &Record, attempt: &Attempt, fingerprint: &[u8]) -> Record {
    Record {
        lane: attempt.lane.clone(),
        fingerprint: fingerprint.into(),
        begun: attempt.fence,
        run: Some(Run {
            fence: attempt.fence,
            follows_unknown: record.run.is_some(),
            device_journal: attempt.device_journal.clone(),
            outcome: None,
        }),
        ..touched(record, attempt)
    }
}

/// The record once the attempt is barred. `run` is the newest other attempt that may have acted.
pub fn with_bar(record: &Record, attempt: &Attempt, run: Option<Run>, cause: Arc<pb::Report>) -> Record {
    let bar = Bar { fence: attempt.fence, journal: attempt.journal_id.clone(), report: cause };
    let newer = record.bar.clone().filter(|old| old.fence > attempt.fence);
    Record { run, bar: newer.or(Some(bar)), ..touched(record, attempt) }
}

pub fn with_outcome(record: &Record, outcome: &pb::Report) -> Record {
    let run = record.run.clone().map(|run| Run { outcome: Some(outcome.into()), ..run });
    Record { run, saved: false, ..record.clone() }
}

fn touched(record: &Record, attempt: &Attempt) -> Record {
    Record { keep_until: record.keep_until.max(attempt.keep_until), saved: false, ..record.clone() }
}

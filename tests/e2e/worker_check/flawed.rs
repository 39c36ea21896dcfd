//! An SDK worker, made to break one rule by a link that bends what passes through it.

use std::{
    fs::File,
    io::Write,
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, SystemTime},
};

use actonce::{client::Server, model::Timestamp, worker::*};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::pb::{self, instruction::Instruction, worker_event::Event};

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    RunsCopies,
    IgnoresFingerprints,
    KeepsNoBars,
    IgnoresLanes,
    IgnoresDeadlines,
    ChecksDeadlinesOnArrival,
    TrustsWallClock,
    VouchesForAll,
    NeverReplays,
    RenamesJournal,
    IgnoresRewinds,
}

pub fn start(url: &str, folder: &Path, flaw: Option<Flaw>) -> AbortOnDropHandle<Result<(), WorkerError>> {
    let journal = FileJournal::open(folder.join("journal")).unwrap();
    let link = Bent { server: Server::new(url).unwrap(), flaw, journal: journal.id().to_string() };
    let worker = Worker::new("w1".parse().unwrap(), journal, link);
    worker.devices().serve(&"door-1".parse().unwrap());
    let actions = folder.join("actions");
    let act = move |execution: Execution| {
        let mut actions = File::options().append(true).open(&actions).unwrap();
        async move {
            actions.write_all(format!("acted on {}\r\n", execution.attempt.command_id).as_bytes())?;
            if execution.type_name.as_str() == "check.slow" {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            Ok(Succeeded::replied().result("done"))
        }
    };
    AbortOnDropHandle::new(tokio::spawn(worker.run(act, std::future::pending::<()>())))
}

#[derive(Clone)]
struct Bent {
    server: Server,
    flaw: Option<Flaw>,
    journal: String,
}

/// A name that the worker has not met. [`Bent::request`] takes the ending off again.
fn disguise(name: &mut String) {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    *name = format!("{name}~{}", NEXT.fetch_add(1, Ordering::Relaxed));
}

impl Link for Bent {
    fn attach(&self, mut requests: mpsc::Receiver<pb::AttachRequest>) -> Responses {
        let (bent, onward) = mpsc::channel(1);
        let (outgoing, incoming) = (self.clone(), self.clone());
        tokio::spawn(async move {
            while let Some(request) = requests.recv().await
                && bent.send(outgoing.request(request)).await.is_ok()
            {}
        });
        self.server.attach(onward).map_ok(move |response| incoming.response(response)).boxed()
    }

    fn clock(&self) -> Clock {
        self.server.clock()
    }
}

impl Bent {
    fn request(&self, mut request: pb::AttachRequest) -> pb::AttachRequest {
        if let (Some(Flaw::RenamesJournal), Some(hello)) = (self.flaw, &mut request.hello) {
            disguise(&mut hello.journal_id);
        }
        for event in &mut request.events {
            if let Some(Event::Report(report)) = &mut event.event {
                report.command_id = report.command_id.split('~').next().unwrap().into();
            }
        }
        request
    }

    fn response(&self, mut response: pb::AttachResponse) -> pb::AttachResponse {
        match (self.flaw, &mut response.clock, &mut response.welcome) {
            (Some(Flaw::TrustsWallClock), Some(sample), _) => {
                sample.receive_time = Some(SystemTime::now().into())
            }
            (Some(Flaw::IgnoresRewinds), _, Some(welcome)) => welcome.journal_rewound = false,
            (Some(Flaw::NeverReplays), ..) => response.saved_events = u64::MAX,
            _ => {}
        }
        for instruction in response.instructions.iter_mut().filter_map(|it| it.instruction.as_mut()) {
            match instruction {
                Instruction::Deliver(delivery) => self.delivery(delivery),
                Instruction::Query(attempt) | Instruction::Cancel(attempt) => self.question(attempt),
                Instruction::Probe(_) => {}
            }
        }
        response
    }

    fn delivery(&self, delivery: &mut pb::Delivery) {
        let attempt = delivery.attempt.as_mut().unwrap();
        let start_before = delivery.start_before.as_mut().unwrap();
        let now = prost_types::Timestamp::from(SystemTime::now());
        match self.flaw {
            Some(Flaw::RunsCopies) => disguise(&mut attempt.command_id),
            Some(Flaw::IgnoresFingerprints) => delivery.fingerprint.clear(),
            Some(Flaw::IgnoresLanes) => disguise(&mut attempt.lane),
            Some(Flaw::IgnoresDeadlines) => start_before.seconds += 86_400,
            Some(Flaw::ChecksDeadlinesOnArrival) if start_before.seconds > now.seconds => {
                start_before.seconds += 86_400;
            }
            Some(Flaw::RenamesJournal) => attempt.journal_id.clone_from(&self.journal),
            _ => {}
        }
    }

    fn question(&self, attempt: &mut pb::Attempt) {
        match self.flaw {
            Some(Flaw::KeepsNoBars) => disguise(&mut attempt.command_id),
            Some(Flaw::VouchesForAll) => {
                attempt.journal_id.clone_from(&self.journal);
                attempt.keep_until = Some((Timestamp::NEVER - Duration::from_secs(1)).into());
            }
            _ => {}
        }
    }
}

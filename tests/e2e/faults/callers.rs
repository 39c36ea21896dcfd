//! The load: batches sent to any replica, with copies, twins and cancellations, and all that they were told.

use std::time::Duration;

use actonce::{client, wire::refusal};
use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, interval, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{
    Size,
    checker::{Answer, Call},
    consumer::Progress,
    devices::Names,
    now, order, roll,
};
use crate::harness::pb::{self, command_service_client::CommandServiceClient, submit_result};

const CALLERS: u64 = 8;
/// Between one caller's batches.
const PACE: Duration = Duration::from_millis(400);
/// After this long, a caller hangs up and tries another replica.
const PATIENCE: Duration = Duration::from_secs(2);
const TRIES: u64 = 4;
/// Callers pause while this many seconds' worth of commands are live, or unread by the consumer.
const BACKLOG: u64 = 5;

pub struct Callers {
    tasks: JoinSet<Vec<Call>>,
    stop: CancellationToken,
}

impl Callers {
    pub fn start(urls: &[String], size: Size, progress: Progress) -> Self {
        let (mut tasks, stop) = (JoinSet::new(), CancellationToken::new());
        for index in 0..CALLERS {
            let connect =
                |url: &String| CommandServiceClient::new(client::Server::new(url).unwrap().connection());
            let caller = Caller { replicas: urls.iter().map(connect).collect(), calls: Vec::new() };
            tasks.spawn(caller.run(index, size, progress.clone(), stop.clone()));
        }
        Self { tasks, stop }
    }

    pub async fn stop(self) -> Vec<Call> {
        self.stop.cancel();
        self.tasks.join_all().await.into_iter().flatten().collect()
    }
}

struct Caller {
    replicas: Vec<CommandServiceClient<client::Connection>>,
    calls: Vec<Call>,
}

impl Caller {
    async fn run(mut self, index: u64, size: Size, progress: Progress, stop: CancellationToken) -> Vec<Call> {
        let per_second = size.commands / size.duration.as_secs();
        // A quarter more than the mean, to make up for outages.
        let batch = (per_second as f64 * 1.25 * PACE.as_secs_f64() / CALLERS as f64).ceil() as u64;
        sleep(PACE * index as u32 / CALLERS as u32).await;
        let mut pace = interval(PACE);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut round = index;
        while stop.run_until_cancelled(pace.tick()).await.is_some() {
            if progress.live() < per_second * BACKLOG && progress.lag().as_secs() < BACKLOG {
                self.round(round, batch, Names::new(size)).await;
                round += CALLERS;
            }
        }
        self.calls
    }

    async fn round(&mut self, round: u64, batch: u64, names: Names) {
        let numbers = round * batch..(round + 1) * batch;
        let (commands, twins): (Vec<_>, Vec<_>) =
            numbers.map(|number| order::numbered(number, names)).unzip();
        let echoes: Vec<_> =
            twins.into_iter().flatten().chain(commands.iter().step_by(32).cloned()).collect();
        // A cancel would end a program by a signal, which is unknown with no fault at all.
        let doomed =
            commands.iter().rfind(|it| !Names::runs_a_program(&it.device_id)).map(|it| it.command_id.clone());
        let first = roll(round, 3);
        let (mut unanswered, raced) =
            tokio::join!(submit(self.replica(first), commands), submit(self.replica(first + 1), echoes));
        self.calls.extend(raced.calls);
        for attempt in 1..=TRIES {
            self.calls.append(&mut unanswered.calls);
            // The last refusal is left standing, and so is one in eight, to see that it stored nothing.
            if unanswered.commands.is_empty() || attempt == TRIES || roll((round, attempt), 8) == 0 {
                break;
            }
            unanswered = submit(self.replica(first + attempt), unanswered.commands).await;
        }
        if let Some(doomed) = doomed.filter(|_| roll((round, "cancel"), 4) == 0) {
            self.cancel(first + 2, doomed).await;
        }
    }

    async fn cancel(&mut self, replica: u64, id: String) {
        let (asked, request) =
            (now(), pb::CancelCommandRequest { command_id: id.clone(), note: String::new() });
        let answer = match timeout(PATIENCE, self.replica(replica).cancel_command(request)).await {
            Ok(Ok(response)) => Answer::Known(response.get_ref().command.as_ref().unwrap().into()),
            _ => Answer::InDoubt,
        };
        self.calls.push(Call { id, asked, answered: now(), answer });
    }

    fn replica(&self, turn: u64) -> CommandServiceClient<client::Connection> {
        self.replicas[turn as usize % self.replicas.len()].clone()
    }
}

struct Submitted {
    calls: Vec<Call>,
    /// Those that got no receipt.
    commands: Vec<pb::CommandSpec>,
}

async fn submit(
    mut replica: CommandServiceClient<client::Connection>,
    commands: Vec<pb::CommandSpec>,
) -> Submitted {
    let (asked, request) = (now(), pb::SubmitCommandsRequest { commands: commands.clone(), wait: None });
    let response = timeout(PATIENCE, replica.submit_commands(request)).await;
    let answered = now();
    let answers = match response.unwrap_or_else(|_| Err(Status::cancelled("hung up"))) {
        Ok(response) => response.into_inner().results.into_iter().map(answer).collect(),
        Err(status) => {
            let stored = refusal::from_status(&status).map(|refusal| refusal.stored.to_string());
            vec![refused(&stored.unwrap_or_default()); commands.len()]
        }
    };
    assert_eq!(answers.len(), commands.len());
    let mut submitted = Submitted { calls: Vec::new(), commands: Vec::new() };
    for (command, answer) in commands.into_iter().zip(answers) {
        let id = command.command_id.clone();
        if matches!(answer, Answer::NotStored | Answer::InDoubt) {
            submitted.commands.push(command);
        }
        submitted.calls.push(Call { id, asked, answered, answer });
    }
    submitted
}

fn answer(result: pb::SubmitResult) -> Answer {
    match result.result.unwrap() {
        submit_result::Result::Refused(refusal) => refused(&refusal.stored),
        submit_result::Result::Submitted(submitted) => {
            let is_new = submitted.disposition() == pb::Disposition::New;
            (if is_new { Answer::New } else { Answer::Known })(submitted.command.as_ref().unwrap().into())
        }
    }
}

fn refused(stored: &str) -> Answer {
    if stored == "no" { Answer::NotStored } else { Answer::InDoubt }
}

//! The server's calls in the forms that tests need most.

use std::{fmt::Debug, time::Duration};

use actonce::wire::{refusal, time::duration_to_wire};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::{Status, Streaming};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use super::{
    Server, eventually,
    pb::{self, stream_outcomes_request::Start},
    until, within,
};

pub const LONG_WAIT: Option<prost_types::Duration> = Some(prost_types::Duration { seconds: 80, nanos: 0 });

impl Server {
    pub async fn health(&self) -> ServingStatus {
        let answer = HealthClient::new(self.connection()).check(HealthCheckRequest::default()).await;
        answer.unwrap().into_inner().status()
    }

    pub async fn wait_for_health(&self, status: ServingStatus) {
        until(&format!("health to be {status:?}"), async || self.health().await == status).await;
    }

    /// Submits, and waits for the outcome.
    pub async fn outcome_of(&self, command: pb::CommandSpec) -> pb::Command {
        let request = pb::SubmitCommandRequest { command: Some(command), wait: LONG_WAIT };
        let receipt = self.commands().submit_command(request).await.unwrap().into_inner().command.unwrap();
        assert!(receipt.done, "{receipt:?}");
        receipt
    }

    pub async fn batch(
        &self,
        commands: impl IntoIterator<Item = pb::CommandSpec>,
        wait: Option<prost_types::Duration>,
    ) -> Vec<Result<pb::SubmitCommandResponse, pb::Refusal>> {
        let request = pb::SubmitCommandsRequest { commands: commands.into_iter().collect(), wait };
        let results = self.commands().submit_commands(request).await.unwrap().into_inner().results;
        let result = |each: pb::SubmitResult| match each.result.unwrap() {
            pb::submit_result::Result::Submitted(submitted) => Ok(submitted),
            pb::submit_result::Result::Refused(refusal) => Err(refusal),
        };
        results.into_iter().map(result).collect()
    }

    /// Stores them all, however many they are.
    pub async fn submit_all(&self, commands: impl IntoIterator<Item = pb::CommandSpec>) {
        for some in commands.into_iter().collect::<Vec<_>>().chunks(1000) {
            assert_eq!(self.batch(some.to_vec(), None).await.into_iter().find_map(Result::err), None);
        }
    }

    /// The IDs on every page.
    pub async fn listed(&self, mut request: pb::ListCommandsRequest) -> Vec<String> {
        let mut ids = Vec::new();
        loop {
            let page = self.commands().list_commands(request.clone()).await.unwrap().into_inner();
            ids.extend(page.commands.into_iter().map(|command| command.command_id));
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return ids;
            }
        }
    }

    /// The end of the log as it is now.
    pub async fn cursor(&self) -> String {
        self.commands().list_commands(pb::ListCommandsRequest::default()).await.unwrap().into_inner().cursor
    }

    pub async fn stream_after(&self, cursor: &str, all_transitions: bool) -> Result<OutcomeStream, Status> {
        let start = Some(Start::Cursor(cursor.into()));
        let request = pb::StreamOutcomesRequest { filter: None, start, all_transitions };
        Ok(OutcomeStream(self.commands().stream_outcomes(request).await?.into_inner()))
    }

    pub async fn wait_for_reason(&self, id: &str, reason: &str) -> pb::Command {
        let has_it = async || self.get(id).await.ok().filter(|command| command.reason == reason);
        eventually(&format!("{id} to have the reason {reason}"), has_it).await
    }

    pub async fn wait_for_presence(&self, id: &str, presence: pb::Presence) -> pb::Device {
        eventually(&format!("{id} to be {presence:?}"), async || {
            let found = self.devices().get_device(pb::GetDeviceRequest { device_id: id.into() }).await;
            found.ok()?.into_inner().device.filter(|device| device.presence() == presence)
        })
        .await
    }

    pub async fn wait_until_detached(&self, id: &str) {
        eventually(&format!("{id} to detach"), async || {
            let listed = self.fleet().list_workers(pb::ListWorkersRequest::default()).await.ok()?;
            listed.into_inner().workers.into_iter().find(|worker| worker.worker_id == id && !worker.attached)
        })
        .await;
    }

    /// The text of `/metrics`.
    pub async fn scrape(&self) -> String {
        let (mut socket, mut reply) = (TcpStream::connect(self.address()).await.unwrap(), String::new());
        socket.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").await.unwrap();
        within("the metrics", socket.read_to_string(&mut reply)).await.unwrap();
        reply.split_once("\r\n\r\n").unwrap().1.into()
    }
}

#[derive(Debug)]
pub struct OutcomeStream(pub Streaming<pb::StreamOutcomesResponse>);

impl OutcomeStream {
    pub async fn response(&mut self) -> pb::StreamOutcomesResponse {
        within("a response", self.0.message()).await.unwrap().unwrap()
    }

    /// Whole responses, until they hold at least this many events.
    pub async fn events(&mut self, count: usize) -> Vec<pb::CommandEvent> {
        let mut events = Vec::new();
        within(&format!("{count} events"), async {
            while events.len() < count {
                events.extend(self.response().await.events);
            }
        })
        .await;
        events
    }
}

/// The refusal's reason, and what it says was stored: `ID_REUSED stored=no`.
#[track_caller]
pub fn refused<T: Debug>(answer: Result<T, Status>) -> String {
    let status = answer.unwrap_err();
    let refusal = refusal::from_status(&status).unwrap_or_else(|| panic!("{status:?} has no ErrorInfo."));
    format!("{} stored={}", refusal.reason, refusal.stored)
}

pub fn with_ttl(command: pb::CommandSpec, millis: u64) -> pb::CommandSpec {
    let ttl = duration_to_wire(Duration::from_millis(millis));
    pb::CommandSpec { expiration: Some(pb::command_spec::Expiration::Ttl(ttl)), ..command }
}

/// The reason of each transition.
pub fn reasons(command: &pb::Command) -> Vec<&str> {
    command.transitions.iter().map(|transition| transition.reason.as_str()).collect()
}

//! A transport that expects given calls in a given order.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use futures_util::{StreamExt, stream};
use tonic::Request;

use crate::{
    client::{Error, Responses, Transport},
    wire::pb::{self, command_spec::Expiration, stream_outcomes_request::Start},
};

/// The fixed expiry that tests give, in seconds since 1970.
pub const EXPIRY: u64 = 2_000_000_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Submit,
    /// With the fixed expiry, unchanged.
    SubmitExpiring,
    /// With an expiry long past.
    Compare,
    Batch(usize),
    Get,
    Cancel,
    Stream(Option<String>),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    Live,
    NeverSeen,
    StoredAnew,
    Cursors(Vec<&'static str>),
    Silence,
    Fail(Error),
}

#[derive(Clone)]
pub struct Script {
    steps: Arc<Mutex<VecDeque<(Call, Reply)>>>,
    afterwards: Option<Reply>,
}

impl Script {
    pub fn new(steps: Vec<(Call, Reply)>) -> Self {
        Self { steps: Arc::new(Mutex::new(steps.into())), afterwards: None }
    }

    pub fn then_always(self, reply: Reply) -> Self {
        Self { afterwards: Some(reply), ..self }
    }

    pub fn left(&self) -> usize {
        self.steps.lock().unwrap().len()
    }

    async fn take(&self, call: Call) -> Result<Reply, Error> {
        let step = self.steps.lock().unwrap().pop_front();
        let step = step.or_else(|| Some((call.clone(), self.afterwards.clone()?)));
        let (expected, reply) = step.unwrap_or_else(|| panic!("{call:?} is one call too many"));
        assert_eq!(call, expected);
        match reply {
            Reply::Fail(error) => Err(error),
            Reply::Silence => std::future::pending().await,
            reply => Ok(reply),
        }
    }
}

impl Reply {
    fn receipt(&self) -> Option<pb::Command> {
        let (state, effect) = match self {
            Self::Done => (pb::State::Succeeded, pb::Effect::Confirmed),
            Self::NeverSeen => (pb::State::Cancelled, pb::Effect::None),
            Self::StoredAnew => (pb::State::Expired, pb::Effect::None),
            _ => (pb::State::Created, pb::Effect::None),
        };
        Some(pb::Command {
            command_id: "c1".into(),
            done: state != pb::State::Created,
            state: state.into(),
            effect: effect.into(),
            ..Default::default()
        })
    }

    fn submitted(&self) -> pb::SubmitCommandResponse {
        let new = matches!(self, Self::StoredAnew);
        let disposition = if new { pb::Disposition::New } else { pb::Disposition::Duplicate };
        pb::SubmitCommandResponse { disposition: disposition.into(), command: self.receipt() }
    }
}

impl Transport for Script {
    async fn submit_command(
        &self,
        request: Request<pb::SubmitCommandRequest>,
    ) -> Result<pb::SubmitCommandResponse, Error> {
        let spec = request.into_inner().command.unwrap();
        assert_eq!(spec.command_id, "c1");
        let call = match spec.expiration {
            None | Some(Expiration::Ttl(_)) => Call::Submit,
            Some(Expiration::ExpireTime(time)) if time.seconds == 0 => Call::Compare,
            Some(Expiration::ExpireTime(time)) => {
                assert_eq!((time.seconds, time.nanos), (EXPIRY as i64, 0));
                Call::SubmitExpiring
            }
        };
        Ok(self.take(call).await?.submitted())
    }

    async fn submit_commands(
        &self,
        request: Request<pb::SubmitCommandsRequest>,
    ) -> Result<pb::SubmitCommandsResponse, Error> {
        let count = request.get_ref().commands.len();
        let result = pb::submit_result::Result::Submitted(self.take(Call::Batch(count)).await?.submitted());
        Ok(pb::SubmitCommandsResponse { results: vec![pb::SubmitResult { result: Some(result) }; count] })
    }

    async fn get_command(&self, _: Request<pb::GetCommandRequest>) -> Result<pb::GetCommandResponse, Error> {
        Ok(pb::GetCommandResponse { command: self.take(Call::Get).await?.receipt() })
    }

    async fn cancel_command(
        &self,
        _: Request<pb::CancelCommandRequest>,
    ) -> Result<pb::CancelCommandResponse, Error> {
        let reply = self.take(Call::Cancel).await?;
        let unseen = matches!(reply, Reply::NeverSeen);
        let answer = if unseen { pb::Cancellation::NeverSeen } else { pb::Cancellation::TooLate };
        Ok(pb::CancelCommandResponse {
            cancellation: answer.into(),
            command: reply.receipt(),
            duplicate: false,
        })
    }

    async fn stream_outcomes(&self, request: Request<pb::StreamOutcomesRequest>) -> Result<Responses, Error> {
        let cursor = match request.into_inner().start {
            Some(Start::Cursor(cursor)) => Some(cursor),
            Some(Start::FromBeginning(_)) | None => None,
        };
        let Reply::Cursors(cursors) = self.take(Call::Stream(cursor)).await? else { panic!("not a stream") };
        let respond = |cursor: &str| Ok(pb::StreamOutcomesResponse { events: vec![], cursor: cursor.into() });
        Ok(stream::iter(cursors.into_iter().map(respond).collect::<Vec<_>>()).boxed())
    }

    async fn list_commands(
        &self,
        _: Request<pb::ListCommandsRequest>,
    ) -> Result<pb::ListCommandsResponse, Error> {
        panic!("no script lists")
    }

    async fn resolve_command(
        &self,
        _: Request<pb::ResolveCommandRequest>,
    ) -> Result<pb::ResolveCommandResponse, Error> {
        panic!("no script rules")
    }

    async fn resolve_commands(
        &self,
        _: Request<pb::ResolveCommandsRequest>,
    ) -> Result<pb::ResolveCommandsResponse, Error> {
        panic!("no script rules")
    }
}

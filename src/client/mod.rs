//! The caller's library: sends commands and tells what became of them.
//!
//! ```
//! use actonce::{
//!     client::{Client, Command, Server, Verdict},
//!     model::Disposition,
//! };
//!
//! # mod stage { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/stage.rs")); }
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let stage = stage::Stage::with_door().await;
//! # let url = &stage.url;
//! let client = Client::new(&Server::new(url)?);
//! let unlock = || Command::new("order-8841", "door-1", "door.unlock");
//!
//! let sent = client.send(unlock()).await?;
//! assert_eq!(sent.receipt.verdict(), Verdict::Succeeded);
//!
//! // The same ID again gets the saved outcome, and the door does not move.
//! let copy = client.send(unlock()).await?;
//! assert_eq!(copy.disposition, Some(Disposition::Duplicate));
//! assert_eq!(copy.receipt.verdict(), Verdict::Succeeded);
//! # Ok(())
//! # }
//! ```
//!
//! To be sure that an ID never runs, [cancel](Client::cancel) it. That also stops a submission on its way.
//!
//! ```
//! # use actonce::client::{Client, Server, Verdict};
//! # mod stage { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/stage.rs")); }
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let stage = stage::Stage::start().await;
//! # let client = Client::new(&Server::new(&stage.url)?);
//! assert!(client.get("order-8842").await?.is_none());
//! let cancelled = client.cancel("order-8842", "The customer left").await?;
//! assert_eq!(cancelled.receipt.verdict(), Verdict::DidNotAct);
//! # Ok(())
//! # }
//! ```

mod automation;
mod batch;
mod command;
mod doubt;
mod error;
mod outcomes;
mod patience;
mod receipt;
mod send;
mod server;
#[cfg(test)]
mod tests;
mod transport;

use std::time::Duration;

pub use automation::Automation;
pub use command::Command;
pub use error::{Error, SendError};
pub use outcomes::{Outcomes, Start};
pub use receipt::{Receipt, Submitted, Verdict};
pub use server::{Connection, Credentials, InvalidServer, Server};
pub use transport::{Grpc, Responses, Transport};

pub(crate) use self::{patience::Patience, transport::answer};
use crate::{
    model::{Cancellation, Code, Ruling},
    wire::{pb, time::duration_to_wire},
};

/// Clones are cheap, and share one connection.
#[derive(Clone, Debug)]
pub struct Client<T = Grpc> {
    transport: T,
    patience: Duration,
}

/// The answer to [`Client::cancel`].
#[derive(Clone, Debug)]
pub struct Cancelled {
    pub cancellation: Cancellation,
    pub receipt: Receipt,
    /// It had been asked before.
    pub duplicate: bool,
}

impl Client {
    /// Connects at the first call, and again whenever the connection breaks.
    pub fn new(server: &Server) -> Self {
        Self::over(Grpc::new(server))
    }
}

impl<T: Transport> Client<T> {
    pub fn over(transport: T) -> Self {
        Self { transport, patience: Duration::from_secs(30) }
    }

    /// How long to keep trying once the server stops answering about a command in doubt, a command
    /// being waited for, or a stream. The default is 30 seconds.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Reads a receipt with its audit trail, and never runs anything. `None` does not rule out a
    /// submission that is still on its way: [`cancel`](Self::cancel) does.
    pub async fn get(&self, command_id: &str) -> Result<Option<Receipt>, Error> {
        match self.look_up(command_id, Duration::ZERO).await {
            Err(Error::Refused(refusal)) if refusal.code == Code::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// One page, newest first. Put its `next_page_token` in the request for the next.
    pub async fn list(&self, request: pb::ListCommandsRequest) -> Result<pb::ListCommandsResponse, Error> {
        answer(Duration::ZERO, self.transport.list_commands(tonic::Request::new(request))).await
    }

    /// Withdraws a command. An ID that was never seen is closed, so that nothing can run under it.
    /// Repeating this changes nothing.
    pub async fn cancel(&self, command_id: &str, note: &str) -> Result<Cancelled, Error> {
        let request = pb::CancelCommandRequest { command_id: command_id.to_owned(), note: note.to_owned() };
        let reply =
            answer(Duration::ZERO, self.transport.cancel_command(tonic::Request::new(request))).await?;
        Ok(Cancelled {
            cancellation: reply.cancellation().known().ok_or_else(|| Error::lacking("a cancellation"))?,
            duplicate: reply.duplicate,
            receipt: Receipt::required(reply.command)?,
        })
    }

    /// Records a person's ruling on an outcome. Repeating it changes nothing. With `expected_step`, it
    /// is refused if evidence has arrived since the receipt with that step. A compensation with an
    /// empty device or type takes this command's device and its type's `compensation`.
    pub async fn resolve(
        &self,
        command_id: &str,
        ruling: Ruling,
        note: &str,
        expected_step: Option<u32>,
        compensation: Option<Command>,
    ) -> Result<pb::ResolveCommandResponse, Error> {
        let request = pb::ResolveCommandRequest {
            command_id: command_id.to_owned(),
            ruling: ruling.into(),
            note: note.to_owned(),
            expected_step: expected_step.unwrap_or_default(),
            compensation: compensation.map(Command::into_spec).transpose().map_err(Error::Refused)?,
        };
        answer(Duration::ZERO, self.transport.resolve_command(tonic::Request::new(request))).await
    }

    /// Gives one ruling to a page of the commands that match a filter and need review.
    pub async fn resolve_matching(
        &self,
        request: pb::ResolveCommandsRequest,
    ) -> Result<pb::ResolveCommandsResponse, Error> {
        answer(Duration::ZERO, self.transport.resolve_commands(tonic::Request::new(request))).await
    }

    /// Follows the outcomes that match `filter`, in commit order.
    pub fn outcomes(&self, filter: pb::CommandFilter, start: Start) -> Outcomes<T> {
        Outcomes::new(self.clone(), filter, start)
    }

    async fn look_up(&self, command_id: &str, wait: Duration) -> Result<Receipt, Error> {
        let request =
            pb::GetCommandRequest { command_id: command_id.to_owned(), wait: Some(duration_to_wire(wait)) };
        Receipt::required(
            answer(wait, self.transport.get_command(tonic::Request::new(request))).await?.command,
        )
    }
}

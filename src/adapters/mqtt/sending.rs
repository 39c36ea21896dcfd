//! Publishes a command once, and waits for the best evidence that its device can give.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::{
    broker::{Publication, Sent, unreachable},
    gateway::{Shared, lock},
    rules::Address,
};
use crate::{
    adapters::config::{self, Body, Confirm, Place, Request, Scope, patience},
    worker::{Cause, Execution, Handler, Outcome, Setback, Update},
};

/// A device that has not shown its state by itself is asked, after this and then at doubling gaps.
const FIRST_READ: Duration = Duration::from_millis(500);
const READ_WITHIN: Duration = Duration::from_secs(5);

type Command = config::Command<Address>;

pub(super) struct Sending(pub Arc<Shared>);

impl Handler for Sending {
    async fn execute(&self, execution: Execution) -> Outcome {
        let command = self.0.config.command(&execution)?;
        timeout(execution.time_to_start()?, self.0.informed.wait()).await.map_err(|_| unreachable())?;
        let device = lock(&self.0.roster).scope(&execution.attempt.device_id).ok_or_else(|| {
            Setback::NotSent(Cause::new(
                "DEVICE_GONE",
                "The device is no longer announced, so this was not sent.",
            ))
        })?;
        let request = command.begin(&execution, &device)?;
        let mut publication = publication(&command.address, &command.body, &request, &execution.payload)
            .map_err(Command::unfit)?;
        if publication.response_topic.is_some() {
            publication.user_properties = vec![
                ("command_id".into(), execution.attempt.command_id.to_string()),
                ("correlation_id".into(), execution.correlation_id.to_string()),
                ("traceparent".into(), execution.trace.traceparent.clone()),
            ];
        }
        let sending = async { self.0.broker.publish(publication, execution.time_to_start()?).await };
        match command.confirm {
            Confirm::Reply => self.await_reply(command, &execution, request.number, sending).await,
            Confirm::State
                if !execution.params.is_empty() && !self.0.config.is_optimistic(&request.scope) =>
            {
                self.await_state(command, &execution, &device, sending).await
            }
            Confirm::State | Confirm::None => {
                sending.await?.taken().await?;
                command.handed_off()
            }
        }
    }

    async fn probe(&self, update: Update) {
        let device = lock(&self.0.roster).scope(update.device_id());
        if let Some(device) = device {
            self.ask_for_state(&device).await;
        }
    }
}

impl Sending {
    async fn await_reply(
        &self,
        command: &Command,
        execution: &Execution,
        request: u64,
        sending: impl Future<Output = Result<Sent, Setback>>,
    ) -> Outcome {
        let (replies, patience) = (&self.0.replies, patience(execution));
        let mut reply = replies.expect(request);
        let sent = sending.await.inspect_err(|_| replies.forget(request))?;
        // The reply can outlive the connection, so losing that decides nothing.
        tokio::select! {
            Ok(outcome) = &mut reply => return outcome,
            () = patience => replies.give_up(request, &execution.attempt),
        }
        let lost = sent.taken().await.err();
        reply.try_recv().unwrap_or_else(|_| Err(lost.unwrap_or_else(|| command.unconfirmed())))
    }

    async fn await_state(
        &self,
        command: &Command,
        execution: &Execution,
        device: &Scope,
        sending: impl Future<Output = Result<Sent, Setback>>,
    ) -> Outcome {
        let (mut watch, patience) = (self.0.watches.begin(execution), patience(execution));
        let sent = sending.await?;
        let at = sent.at;
        let reading = async {
            let mut gap = FIRST_READ;
            loop {
                sleep(gap).await;
                self.ask_for_state(device).await;
                gap *= 2;
            }
        };
        tokio::select! {
            biased;
            () = watch.shown(&execution.params, at) => Command::observed(execution, watch.since(at)),
            () = patience => Err(sent.taken().await.err().unwrap_or_else(|| command.unconfirmed())),
            never = reading => never,
        }
    }

    /// The answer comes like any other state.
    async fn ask_for_state(&self, device: &Scope) {
        let Some((address, body)) = &self.0.config.dialect.read else { return };
        match publication(address, body, &Request::new(device, Vec::new()), &Bytes::new()) {
            Ok(read) => drop(self.0.broker.publish(read, READ_WITHIN).await),
            Err(problem) => tracing::warn!("A device cannot be read: {problem}. Check the [read] table."),
        }
    }
}

fn publication(
    address: &Address,
    body: &Body,
    request: &Request,
    payload: &Bytes,
) -> Result<Publication, String> {
    let response_topic =
        address.response_topic.as_ref().map(|it| it.render(&request.scope, Place::Topic)).transpose()?;
    Ok(Publication {
        topic: address.topic.render(&request.scope, Place::Topic)?,
        payload: body.render(&request.scope, payload)?,
        correlation: response_topic.is_some().then(|| request.number.to_string().into()),
        response_topic,
        user_properties: Vec::new(),
    })
}

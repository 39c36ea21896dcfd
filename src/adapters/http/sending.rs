//! Sends a command's request once, and says what the response proves.

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use tokio::time::{sleep, timeout};

use super::{
    Http,
    exchange::{Response, exchange},
    rules::{Address, Auth},
    site::Site,
};
use crate::{
    adapters::{
        config::{self, Confirm, Status, patience, shows_all},
        net::{Stream, discard_after},
    },
    model::{Effect, Presence},
    worker::{Cause, Execution, Handler, Outcome, Setback, Update},
};

const FIRST_GAP: Duration = Duration::from_millis(100);
const LONGEST_GAP: Duration = Duration::from_secs(1);
/// A server gives these before it looks at what is asked.
const REFUSALS: [StatusCode; 4] =
    [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN, StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED];

type Command = config::Command<Address>;

impl Handler for Http {
    async fn execute(&self, execution: Execution) -> Outcome {
        let (command, rules) = (self.config.command(&execution)?, &self.config.dialect);
        let site = self
            .sites
            .get(&execution.attempt.device_id)
            .ok_or_else(|| not_sent("UNKNOWN_DEVICE", "this worker has no URL for the device"))?;
        let config::Request { number, scope } = command.begin(&execution, &site.scope)?;
        let request = site.request(rules, (&command.address, &command.body), &scope, &execution.payload);
        let mut request = identified(request.map_err(Command::unfit)?, &execution);

        let mut patience = pin!(patience(&execution));
        let connected = timeout(execution.time_to_start()?, self.connect(site)).await;
        let stream = connected
            .unwrap_or_else(|_| Err(not_sent("CONNECT_FAILED", "the device did not answer in time")))?;
        site.login.iter().for_each(|login| login.sign(rules.auth, &mut request));
        discard_after(&stream, execution.time_to_start()?)
            .map_err(|error| not_sent("CONNECT_FAILED", error))?;
        let response = tokio::select! {
            biased;
            response = exchange(stream, request) => response,
            () = &mut patience => Err("the time ran out".into()),
        };
        if !rules.reads.is_empty() && command.confirm != Confirm::State {
            execution.probe_afterwards();
        }
        let response = response.map_err(|cause| {
            Setback::Unknown(Cause::new(
                "NO_RESPONSE",
                format!("The request got no whole response: {cause}. Check the device."),
            ))
        })?;

        let answer = response.in_scope(&site.scope);
        let is_ours =
            rules.reply.to.as_ref().is_none_or(|to| to.find_text(&answer) == Some(number.to_string()));
        let is_final = response.status.is_success() || response.status.is_client_error();
        if let Some(setback) =
            rules.reply.setback(&answer).filter(|_| is_ours && is_final).or_else(|| setback(&response))
        {
            return Err(setback);
        }
        match command.confirm {
            Confirm::Reply => rules.reply.judge(&answer).filter(|_| is_ours).unwrap_or_else(|| {
                let message = format!(
                    "The response is no answer to this command: {}. Check the device.",
                    response.summary()
                );
                Err(Setback::Unknown(Cause::new("NOT_CONFIRMED", message)))
            }),
            Confirm::State if !execution.params.is_empty() => tokio::select! {
                outcome = self.await_state(command, site, &execution) => outcome,
                () = patience => Err(command.unconfirmed()),
            },
            Confirm::State | Confirm::None => command.handed_off(),
        }
    }

    async fn probe(&self, update: Update) {
        if let Some(site) =
            self.sites.get(update.device_id()).filter(|_| !self.config.dialect.reads.is_empty())
        {
            self.report(site, update).await;
        }
    }
}

impl Http {
    /// Until this returns, no byte of the command has left.
    async fn connect(&self, site: &Site) -> Result<Stream, Setback> {
        let rules = &self.config.dialect;
        if rules.read_first || (rules.auth == Auth::Digest && site.login.is_some()) {
            let status = self.read(site).await.map_err(|unread| {
                not_sent("DEVICE_NOT_READY", format!("a read failed, as {}", unread.cause))
            })?;
            if status.presence != Some(Presence::Online) {
                return Err(not_sent("DEVICE_NOT_READY", "the device is offline"));
            }
        }
        let failed =
            |error| not_sent("CONNECT_FAILED", format!("no connection to {}: {error}", site.endpoint));
        site.endpoint.connect().await.map_err(failed)
    }

    async fn await_state(&self, command: &Command, site: &Site, execution: &Execution) -> Outcome {
        let mut gap = FIRST_GAP;
        loop {
            match self.read(site).await {
                Ok(Status { cached: true, .. }) => {
                    execution.probe_afterwards();
                    return command.handed_off();
                }
                Ok(Status { state, .. }) if shows_all(&state, &execution.params) => {
                    return Command::observed(execution, state);
                }
                Ok(_) | Err(_) => sleep(gap).await,
            }
            gap = (gap * 2).min(LONGEST_GAP);
        }
    }
}

fn identified(mut request: http::Request<Bytes>, execution: &Execution) -> http::Request<Bytes> {
    let ids = [
        ("idempotency-key", execution.attempt.command_id.as_str()),
        ("x-correlation-id", &execution.correlation_id),
        ("traceparent", &execution.trace.traceparent),
        ("tracestate", &execution.trace.tracestate),
    ];
    for (name, value) in ids {
        if let Some(value) = HeaderValue::from_str(value).ok().filter(|value| !value.is_empty()) {
            request.headers_mut().entry(name).or_insert(value);
        }
    }
    request
}

fn setback(response: &Response) -> Option<Setback> {
    let cause = |reason, next: &str| {
        Cause::new(reason, format!("The device answered {}. {next}", response.summary()))
            .error_code(response.status.as_str())
    };
    Some(match response.status {
        status if status.is_success() => return None,
        status if REFUSALS.contains(&status) => {
            Setback::Rejected(cause("HTTP_REFUSED", "Check its URL, password and settings.").replied())
        }
        status if status.is_client_error() => Setback::Failed {
            cause: cause("HTTP_FAILED", "Check the params.").replied(),
            effect: Effect::Possible,
        },
        status if status.is_redirection() => Setback::Unknown(cause(
            "HTTP_REDIRECT",
            "Redirects are not followed. Check the device and its URL.",
        )),
        _ => Setback::Unknown(cause("HTTP_ERROR", "It may have acted first. Check the device.")),
    })
}

fn not_sent(reason: &str, cause: impl std::fmt::Display) -> Setback {
    Setback::NotSent(Cause::new(reason, format!("This was not sent: {cause}.")))
}

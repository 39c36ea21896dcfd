//! Reads a device's presence and state.

use std::{io::ErrorKind, sync::atomic::Ordering, time::Duration};

use bytes::Bytes;
use http::StatusCode;
use tokio::time::{sleep, timeout};

use super::{
    Http,
    exchange::{Response, exchange},
    rules::{Auth, Read},
    site::Site,
};
use crate::{
    adapters::config::{Request, Status},
    model::Presence,
    worker::Update,
};

const DELAYED_AFTER: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(10);

/// A read that failed.
pub(super) struct Unread {
    presence: Presence,
    pub cause: String,
}

impl From<String> for Unread {
    fn from(cause: String) -> Self {
        Self { presence: Presence::Unknown, cause }
    }
}

impl Http {
    pub(super) async fn report(&self, site: &Site, update: Update) {
        let delayed = async {
            sleep(DELAYED_AFTER).await;
            update.clone().delayed(true).send();
            std::future::pending().await
        };
        let read = tokio::select! {
            read = self.read(site) => read,
            never = delayed => never,
        };
        let cause = read.as_ref().err().map(|unread| unread.cause.as_str());
        if !site.is_failing.swap(cause.is_some(), Ordering::Relaxed) && cause.is_some() {
            tracing::warn!(device_id = %update.device_id(), cause, "The device cannot be read.");
        }
        match read {
            Ok(status) => status.send(update),
            Err(Unread { presence, .. }) => update.presence(presence).asleep(false).send(),
        }
    }

    /// Makes all the file's reads, in order. A device that answers is online unless they say otherwise.
    pub(super) async fn read(&self, site: &Site) -> Result<Status, Unread> {
        let mut whole = Status { presence: Some(Presence::Online), asleep: Some(false), ..Status::default() };
        whole.cached = self.config.is_optimistic(&site.scope.alone());
        for read in &self.config.dialect.reads {
            let mut response = self.ask(site, read).await?;
            if response.status == StatusCode::UNAUTHORIZED
                && self.config.dialect.auth == Auth::Digest
                && site.login.as_ref().is_some_and(|login| login.take_challenge(&response.headers))
            {
                response = self.ask(site, read).await?;
            }
            if !response.status.is_success() {
                return Err(format!("it answered {}", response.summary()).into());
            }
            let Status { presence, asleep, state, cached } = read.rule.apply(&response.in_scope(&site.scope));
            (whole.presence, whole.asleep) = (presence.or(whole.presence), asleep.or(whole.asleep));
            whole.state.extend(state);
            whole.cached |= cached;
        }
        Ok(whole)
    }

    async fn ask(&self, site: &Site, read: &Read) -> Result<Response, Unread> {
        let (rules, scope) = (&self.config.dialect, Request::new(&site.scope, Vec::new()).scope);
        let mut request = site.request(rules, (&read.address, &read.body), &scope, &Bytes::new())?;
        let connected = timeout(CONNECT_TIMEOUT, site.endpoint.connect()).await;
        let stream = connected.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())).map_err(|error| {
            // Any other error, such as a name that does not resolve, may be on our side.
            let is_absent = matches!(
                error.kind(),
                ErrorKind::ConnectionRefused | ErrorKind::HostUnreachable | ErrorKind::TimedOut
            );
            let presence = if is_absent { rules.unreachable } else { Presence::Unknown };
            Unread { presence, cause: format!("no connection to {}: {error}", site.endpoint) }
        })?;
        site.login.iter().for_each(|login| login.sign(rules.auth, &mut request));
        let response = timeout(TIMEOUT, exchange(stream, request)).await;
        Ok(response.unwrap_or_else(|_| Err(format!("it did not answer within {TIMEOUT:?}")))?)
    }
}

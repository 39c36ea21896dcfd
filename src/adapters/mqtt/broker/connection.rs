//! Connects to the broker, again and again.

use std::{io, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::{Listener, Shared, Version, Waiting, session::Session, settings::Target};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The broker has never let us in, and trying again will not change that.
#[derive(Debug, thiserror::Error)]
#[error("The broker at {broker} cannot be used: {cause}")]
pub struct Refused {
    broker: String,
    cause: String,
}

/// Why a session ended.
pub(super) enum End {
    Broken(String),
    /// It takes a change of settings. The text is a whole sentence, and names the change.
    Refused(String),
    WrongVersion,
}

impl From<String> for End {
    fn from(cause: String) -> Self {
        Self::Broken(cause)
    }
}

impl From<io::Error> for End {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
            Some(error) => Self::Refused(format!(
                "TLS failed: {error}. Check the host and port, the authority that is trusted and our own \
                 certificate."
            )),
            None => Self::Broken(error.to_string()),
        }
    }
}

pub struct Connection {
    pub(super) target: Target,
    pub(super) queue: mpsc::Receiver<Waiting>,
    pub(super) shared: Arc<Shared>,
}

impl Connection {
    pub(super) fn new(target: Target, queue: mpsc::Receiver<Waiting>, shared: Arc<Shared>) -> Self {
        Self { target, queue, shared }
    }

    /// Runs until it is dropped. Once the broker has let us in, it rides out everything.
    pub async fn run(mut self, listener: &impl Listener) -> Refused {
        let broker = self.target.endpoint.to_string();
        let mut version = self.target.version.unwrap_or(Version::V5);
        let (mut has_worked, mut pause, mut logged) = (false, FIRST_PAUSE, String::new());
        loop {
            let began = Instant::now();
            let end = match Session::open(&mut self, version).await {
                Ok(mut session) => {
                    let Err(end) = session.run(listener).await;
                    if session.is_ready() {
                        has_worked = true;
                        logged.clear();
                    }
                    drop(session);
                    listener.lost();
                    end
                }
                Err(end) => end,
            };
            let cause = match end {
                End::WrongVersion if self.target.version.is_none() && version == Version::V5 => {
                    version = Version::V3;
                    continue;
                }
                End::WrongVersion if !has_worked => {
                    return Refused {
                        broker,
                        cause: format!("it does not speak MQTT {version}. Use the other version."),
                    };
                }
                End::Refused(cause) if !has_worked => return Refused { broker, cause },
                End::WrongVersion => format!("it no longer speaks MQTT {version}"),
                End::Refused(cause) | End::Broken(cause) => cause,
            };
            if cause != logged {
                tracing::warn!(
                    broker,
                    cause,
                    "No connection to the broker, so presence is unknown. Trying again."
                );
                logged = cause;
            }
            pause =
                if began.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
            sleep(pause).await;
        }
    }
}

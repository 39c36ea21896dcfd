//! Puts the gateway together, and runs it beside its worker.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{SetOnce, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::{
    broker::{Broker, Connection, Refused, Settings},
    hearing::Hearing,
    replies::{OVERDUE, Replies},
    roster::Roster,
    rules::{Notice, Rules},
    sending::Sending,
    watches::Watches,
};
use crate::{
    adapters::{
        InvalidSetting,
        config::{Config, Place, Source},
    },
    worker::{Attempt, Handler, Journal, Link, Outcome, Worker},
};

/// Speaks to stock devices as a preset or a config file describes them.
pub struct Gateway {
    pub(super) shared: Arc<Shared>,
    connection: Connection,
    late: mpsc::Receiver<(Attempt, Outcome)>,
}

pub(super) struct Shared {
    pub config: Arc<Config<Rules>>,
    /// One for each of the config's notices.
    pub filters: Vec<String>,
    pub takes_all_discovered: bool,
    pub broker: Broker,
    /// Set once the retained messages have first told what the devices are.
    pub informed: SetOnce<()>,
    pub roster: Mutex<Roster>,
    pub replies: Replies,
    pub watches: Watches,
}

impl Gateway {
    /// Checks everything, and connects to nothing.
    pub fn new(source: Source, settings: Settings) -> Result<Self, InvalidSetting> {
        let mut config = Config::<Rules>::load(source)?;
        let (listed, config) = (std::mem::take(&mut config.devices), Arc::new(config));
        let rules = &config.dialect;
        if listed.is_empty() && !rules.notices.iter().any(|(_, it)| matches!(it, Notice::Discovery(_))) {
            return Err(InvalidSetting("There are no devices. List some, or add a [discover] table.".into()));
        }
        let takes_all_discovered = listed.is_empty() || rules.serve_discovered;
        let level = settings.client_id.replace(|it: char| !it.is_ascii_alphanumeric() && it != '_', "-");
        let mut roster = Roster::new(config.clone(), &level);
        listed.into_iter().try_for_each(|profile| roster.list(profile)).map_err(InvalidSetting)?;
        let scope = roster.common_scope().alone();
        let filters = rules.notices.iter().map(|(topic, _)| match topic.render(&scope, Place::Topic)? {
            filter if rumqttc_v5::valid_filter(&filter) => Ok(filter),
            filter => Err(format!("{filter:?} is not a topic filter")),
        });
        let filters = filters
            .collect::<Result<_, String>>()
            .map_err(|problem| InvalidSetting(format!("A topic cannot be used: {problem}. Correct it.")))?;
        let ((broker, connection), (tell_late, late)) = (Broker::new(settings)?, mpsc::channel(OVERDUE));
        let (roster, replies, watches) = (Mutex::new(roster), Replies::new(tell_late), Watches::default());
        let shared = Shared {
            config,
            filters,
            takes_all_discovered,
            broker,
            informed: SetOnce::new(),
            roster,
            replies,
            watches,
        };
        Ok(Self { shared: Arc::new(shared), connection, late })
    }

    /// Connects to the broker. Run the worker with the handler, and keep the task until the worker has
    /// stopped. The task ends by itself only if the broker will not have us.
    pub fn start<J: Journal, L: Link>(
        self,
        worker: Worker<J, L>,
    ) -> (Worker<J, L>, impl Handler, AbortOnDropHandle<Refused>) {
        let (Self { shared, connection, mut late }, devices) = (self, worker.devices());
        shared.config.log_advice();
        lock(&shared.roster).served().for_each(|device| devices.serve(device));
        let hearing = Hearing::new(shared.clone(), devices.clone());
        let task = tokio::spawn(async move {
            let settling = async {
                while let Some((attempt, outcome)) = late.recv().await {
                    devices.settle(attempt.device_id, attempt.command_id, attempt.fence, outcome).await;
                }
                std::future::pending().await
            };
            tokio::select! {
                refused = connection.run(&hearing) => refused,
                refused = settling => refused,
            }
        });
        (worker.types(&shared.config.types), Sending(shared), AbortOnDropHandle::new(task))
    }
}

/// A panic under one of our locks leaves at worst a device that is not routed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

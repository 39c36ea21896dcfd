//! A worker for devices that take HTTP requests.

mod auth;
mod exchange;
#[cfg(test)]
mod fuzz;
mod reading;
mod rules;
mod sending;
mod site;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub use self::rules::PRESETS;
use self::{rules::Rules, site::Site};
use super::{
    InvalidSetting, TlsFiles,
    config::{Config, Scope, Source},
};
use crate::{
    model::DeviceId,
    worker::{Journal, Link, Worker},
};

/// Speaks to devices as a preset or a config file describes them.
pub struct Http {
    config: Config<Rules>,
    sites: HashMap<DeviceId, Site>,
}

impl Http {
    /// Checks everything, and connects to nothing.
    pub fn new(source: Source, worker: &str, tls: &TlsFiles) -> Result<Self, InvalidSetting> {
        let mut config = Config::<Rules>::load(source)?;
        if config.devices.is_empty() {
            return Err(InvalidSetting("There are no devices. List some, each with its URL.".into()));
        }
        let (common, tls) = (Arc::new([("worker".into(), worker.into())].into()), tls.connector()?);
        let sites = std::mem::take(&mut config.devices).into_iter().map(|profile| {
            let profile = Arc::new(profile);
            let site = Site::new(&profile, Scope::new(&config.vars, &common, Some(&profile)), &tls);
            Ok((profile.id.clone(), site?))
        });
        Ok(Self { sites: sites.collect::<Result<_, _>>()?, config })
    }

    /// Gives a worker this handler's devices and types.
    pub fn equip<J: Journal, L: Link>(&self, worker: Worker<J, L>, probe_interval: Duration) -> Worker<J, L> {
        self.config.log_advice();
        self.sites.keys().for_each(|device| worker.devices().serve(device));
        let worker = worker.types(&self.config.types);
        if self.config.dialect.reads.is_empty() { worker } else { worker.probe_interval(probe_interval) }
    }
}

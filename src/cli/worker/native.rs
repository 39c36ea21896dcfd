//! `actonce worker mqtt --preset native`.

use std::process::ExitCode;

use anyhow::ensure;

use super::options::{self, Options};
use crate::adapters::{
    config::Source,
    mqtt::{
        broker::{Broker, Settings},
        native::Gateway,
    },
};

pub const PRESET: &str = "native";

pub async fn serve(
    options: Options,
    capacity: u32,
    settings: Settings,
    source: Source,
) -> anyhow::Result<ExitCode> {
    ensure!(source.vars.is_empty(), "The native preset has no variables. Leave out --var.");
    ensure!(
        source.devices.iter().all(|device| device.name.is_none()),
        "A native device's topics are named by its ID. Give --device an ID alone."
    );
    let named: Vec<_> = source.devices.into_iter().map(|device| device.id).collect();
    Gateway::check(&named)?;
    let (broker, connection) = Broker::new(settings)?;
    let worker = options.worker(capacity)?;
    let (gateway, background) = Gateway::new(broker, worker.devices(), named)?;
    tokio::select! {
        served = options::serve(worker, gateway) => served,
        refused = background.run(connection) => Err(refused.into()),
    }
}

//! `actonce worker http`.

use std::{process::ExitCode, time::Duration};

use anyhow::Context;

use super::{
    config::{ConfigOptions, preset_names},
    options::{self, Options},
    tls::TlsOptions,
};
use crate::{
    adapters::{
        config::Listed,
        http::{Http, PRESETS},
    },
    model::{DeviceId, parse_duration},
};

/// Each takes a connection, so this fits the usual limit of 1,024 open files.
const CAPACITY: u32 = 512;

#[derive(clap::Args)]
#[command(after_help = preset_names(PRESETS))]
pub struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    config: ConfigOptions,
    /// The devices to serve. NAME is what a hub calls the device, if that is not its ID.
    #[arg(long = "device", env = "ACTONCE_DEVICES", hide_env_values = true, value_name = "ID=URL[#NAME]")]
    #[arg(num_args = 1.., value_delimiter = ',')]
    devices: Vec<String>,
    /// How often each device is read.
    #[arg(long, env = "ACTONCE_PROBE_INTERVAL", value_name = "DURATION", value_parser = parse_duration)]
    #[arg(default_value = "10s")]
    probe_interval: Duration,
    #[command(flatten)]
    tls: TlsOptions,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let devices = self.devices.iter().map(|text| device(text)).collect::<Result<_, _>>()?;
        let http = Http::new(self.config.source(devices)?, &self.options.id, &self.tls.into())?;
        options::serve(http.equip(self.options.worker(CAPACITY)?, self.probe_interval), http).await
    }
}

/// Not left to clap, whose errors would quote a password in the URL.
fn device(text: &str) -> anyhow::Result<Listed> {
    let (id, place) =
        text.split_once('=').context("Write each --device as ID=URL, like tv=http://10.0.0.7:8060.")?;
    let (url, name) = place.split_once('#').map_or((place, None), |(url, name)| (url, Some(name.to_owned())));
    Ok(Listed { id: DeviceId::parse(id)?, name, url: Some(url.into()) })
}

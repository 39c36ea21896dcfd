//! `actonce worker mqtt`.

use std::process::ExitCode;

use super::{
    config::{ConfigOptions, preset_names},
    native,
    options::{self, Options},
    tls::TlsOptions,
};
use crate::{
    adapters::{
        config::Listed,
        mqtt::{
            Gateway, PRESETS,
            broker::{Settings, Version},
        },
    },
    model::{DeviceId, Refusal},
};

/// A command that waits for its device costs only a little memory.
const CAPACITY: u32 = 4096;

#[derive(clap::Args)]
#[command(after_help = preset_names(&[PRESETS, &[(native::PRESET, "")]].concat()))]
pub struct Args {
    #[command(flatten)]
    options: Options,
    /// mqtt://HOST[:PORT], or mqtts:// for TLS.
    #[arg(long, env = "ACTONCE_BROKER", hide_env_values = true, value_name = "URL")]
    broker: String,
    #[command(flatten)]
    config: ConfigOptions,
    /// The devices to serve, each with its name on the broker if that differs [default: all that are discovered]
    #[arg(long = "device", env = "ACTONCE_DEVICES", value_name = "ID[=NAME]", value_parser = device)]
    #[arg(num_args = 1.., value_delimiter = ',')]
    devices: Vec<Listed>,
    /// The user name at the broker.
    #[arg(long, env = "ACTONCE_BROKER_USERNAME", value_name = "NAME")]
    username: Option<String>,
    /// The password at the broker. The variable keeps it out of the process list.
    #[arg(long, env = "ACTONCE_BROKER_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// 5 or 3.1.1 [default: 5, or 3.1.1 if the broker refuses that]
    #[arg(long, env = "ACTONCE_MQTT_VERSION", value_name = "VERSION", value_parser = version)]
    mqtt_version: Option<Version>,
    /// The MQTT client ID [default: actonce-ID]
    #[arg(long, env = "ACTONCE_CLIENT_ID", value_name = "ID")]
    client_id: Option<String>,
    #[command(flatten)]
    tls: TlsOptions,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let settings = Settings {
            url: self.broker,
            client_id: self.client_id.unwrap_or_else(|| format!("actonce-{}", self.options.id)),
            version: self.mqtt_version,
            username: self.username,
            password: self.password,
            tls: self.tls.into(),
        };
        let is_native = self.config.preset.as_deref() == Some(native::PRESET);
        let mut source = self.config.source(self.devices)?;
        if is_native {
            return native::serve(self.options, CAPACITY, settings, source).await;
        }
        source.other_presets = &[native::PRESET];
        let gateway = Gateway::new(source, settings)?;
        let (worker, handler, connection) = gateway.start(self.options.worker(CAPACITY)?);
        tokio::select! {
            served = options::serve(worker, handler) => served,
            refused = connection => Err(refused?.into()),
        }
    }
}

fn device(text: &str) -> Result<Listed, Refusal> {
    let (id, name) = text.split_once('=').map_or((text, None), |(id, name)| (id, Some(name.to_owned())));
    Ok(Listed { id: DeviceId::parse(id)?, name, url: None })
}

fn version(text: &str) -> Result<Version, &'static str> {
    text.parse().map_err(|_| "Use 5 or 3.1.1.")
}

//! The options that say how the MQTT and HTTP workers speak to their devices.

use std::path::PathBuf;

use crate::{
    adapters::config::{Listed, Source},
    cli::input::{self, Label},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct ConfigOptions {
    /// A TOML file that describes the devices and their commands.
    #[arg(
        long,
        env = "ACTONCE_CONFIG",
        value_name = "FILE",
        required_unless_present = "preset",
        conflicts_with = "preset"
    )]
    config: Option<PathBuf>,
    /// A description that is built in.
    #[arg(long, env = "ACTONCE_PRESET", value_name = "NAME")]
    pub preset: Option<String>,
    /// Sets one of the preset's or file's variables.
    #[arg(long = "var", env = "ACTONCE_VARS", hide_env_values = true, value_name = "KEY=VALUE", value_parser = input::label)]
    #[arg(value_delimiter = ',')]
    vars: Vec<Label>,
}

impl ConfigOptions {
    pub fn source(self, devices: Vec<Listed>) -> anyhow::Result<Source> {
        let mut source = match self.config {
            Some(path) => Source::file(path.display(), input::text(&path)?),
            None => Source::preset(&self.preset.unwrap_or_default()),
        };
        (source.vars, source.devices) = (self.vars, devices);
        Ok(source)
    }
}

pub fn preset_names(presets: &[(&str, &str)]) -> String {
    format!("Presets: {}.", presets.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "))
}

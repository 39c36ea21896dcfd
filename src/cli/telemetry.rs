//! Logs, traces and metrics.

use tracing_subscriber::{
    EnvFilter, Layer,
    filter::{FilterExt, filter_fn},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct Logs {
    /// How log lines are written to standard error. ACTONCE_LOG sets the level.
    #[arg(long, global = true, env = "ACTONCE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub struct Telemetry;

impl Telemetry {
    pub fn install(logs: &Logs) -> anyhow::Result<Self> {
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let lines = match logs.log_format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        let level = EnvFilter::try_from_env("ACTONCE_LOG").unwrap_or_else(|_| "warn,actonce=info".into());
        tracing_subscriber::registry()
            .with(lines.with_filter(filter_fn(|line| line.is_event()).and(level)))
            .try_init()?;
        Ok(Self)
    }

    pub fn flush(self) {}
}

//! The options that choose commands, for `list`, `watch` and `resolve`.

use super::input::{self, Label};
use crate::{model::State, wire::pb};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters (all must match; a repeated one matches any of its values)")]
pub struct Filter {
    /// The command with this ID.
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<String>,
    /// Commands for this device.
    #[arg(long = "device", value_name = "ID")]
    devices: Vec<String>,
    /// Commands of this type.
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// Commands in this state.
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = input::word::<State>())]
    states: Vec<State>,
    /// Commands with this reason, such as ACK_TIMEOUT.
    #[arg(long = "reason", value_name = "REASON")]
    reasons: Vec<String>,
    /// Commands whose latest attempt went to this worker.
    #[arg(long = "worker", value_name = "ID")]
    workers: Vec<String>,
    /// Commands with this label. Repeated, they must have every one.
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = input::label)]
    labels: Vec<Label>,
    /// Commands with this correlation ID.
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    correlation_id: Option<String>,
    /// Commands with this intent key.
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    intent_key: Option<String>,
    /// Commands that need review: unknown or contradicted, with no ruling since.
    #[arg(long)]
    review: bool,
}

impl Filter {
    pub fn into_wire(self) -> anyhow::Result<pb::CommandFilter> {
        Ok(pb::CommandFilter {
            command_ids: self.ids,
            device_ids: self.devices,
            types: self.types,
            states: self.states.into_iter().map(Into::into).collect(),
            correlation_id: self.correlation_id.unwrap_or_default(),
            labels: input::labels(self.labels)?,
            needs_review: self.review,
            worker_ids: self.workers,
            reasons: self.reasons,
            intent_key: self.intent_key.unwrap_or_default(),
        })
    }
}

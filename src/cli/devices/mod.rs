//! `actonce devices`: how devices are, and their labels.

mod labels;
mod sheet;
mod show;

use std::{pin::pin, process::ExitCode, time::Duration};

use serde_json::json;

use super::{
    input::{self, Label},
    json::{self, Json},
    list::PAGE,
    output::{self, inert},
    remote::Remote,
    signals,
};
use crate::{
    client::{Error, Patience},
    model::Presence,
    wire::pb,
};

/// How long `watch` keeps trying once the server stops answering.
const WATCH_PATIENCE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Lists devices by ID. This is the default.
    List(Filter),
    /// Shows one device, with its reported state and how old that is.
    Get {
        /// The device's ID.
        id: String,
    },
    /// Shows each device, and again whenever it changes.
    Watch(Filter),
    /// Sets and removes a device's labels.
    Label(labels::LabelArgs),
    /// Registers devices and sets their labels from a CSV file.
    Import(labels::ImportArgs),
    /// Forgets a device, and keeps its commands.
    Remove {
        /// The device's ID.
        id: String,
    },
}

#[derive(Default, clap::Args)]
struct Filter {
    /// The device with this ID. Repeat it for more.
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<String>,
    /// Devices with this label. Repeated, they must have every one.
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = input::label)]
    labels: Vec<Label>,
    /// Devices with this presence.
    #[arg(long = "presence", value_name = "PRESENCE", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = input::word::<Presence>())]
    presences: Vec<Presence>,
}

impl Filter {
    /// Filters may stand before the subcommand or after it.
    fn and(self, more: Self) -> anyhow::Result<pb::DeviceFilter> {
        Ok(pb::DeviceFilter {
            device_ids: [self.ids, more.ids].concat(),
            labels: input::labels([self.labels, more.labels].concat())?,
            presences: self.presences.into_iter().chain(more.presences).map(Into::into).collect(),
        })
    }
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let Self { action, filter, json, remote } = self;
        match action.unwrap_or_else(|| Action::List(Filter::default())) {
            Action::List(more) => list(&remote, filter.and(more)?, json).await?,
            Action::Watch(more) => watch(&remote, filter.and(more)?, json).await?,
            Action::Get { id } => get(&remote, id, json).await?,
            Action::Remove { id } => remove(&remote, id, json).await?,
            Action::Label(args) => return args.run(&remote, json).await,
            Action::Import(args) => return args.run(&remote, json).await,
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn list(remote: &Remote, filter: pb::DeviceFilter, json: Json) -> anyhow::Result<()> {
    let mut service = remote.devices()?;
    let mut request =
        pb::ListDevicesRequest { filter: Some(filter), page_size: PAGE as i32, page_token: String::new() };
    let mut none_yet = true;
    loop {
        let page = remote.ask(service.list_devices(request.clone())).await?;
        if json.wanted {
            json::say_each("Device", &page.devices)?;
        } else if !page.devices.is_empty() {
            show::table(&page.devices, none_yet)?;
        }
        none_yet &= page.devices.is_empty();
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    if none_yet && !json.wanted {
        output::note("No device matches.");
    }
    Ok(())
}

async fn get(remote: &Remote, device_id: String, json: Json) -> anyhow::Result<()> {
    let reply = remote.ask(remote.devices()?.get_device(pb::GetDeviceRequest { device_id })).await?;
    let device = reply.device.unwrap_or_default();
    if json.wanted { json::say(&json::of("Device", &device)?) } else { show::full(&device) }
}

async fn remove(remote: &Remote, id: String, json: Json) -> anyhow::Result<()> {
    remote.ask(remote.devices()?.remove_device(pb::RemoveDeviceRequest { device_id: id.clone() })).await?;
    if json.wanted {
        json::say(&json!({ "device_id": id, "removed": true }))
    } else {
        output::say(format_args!("Removed {}. Its commands are kept.", inert(&id)))
    }
}

async fn watch(remote: &Remote, filter: pb::DeviceFilter, json: Json) -> anyhow::Result<()> {
    let mut stop = pin!(signals::stop_requested()?);
    let request = pb::StreamDevicesRequest { filter: Some(filter) };
    // There is none until the server has been reached once.
    let mut patience = None;
    let mut changes = show::Changes::new(json);
    let follow = async {
        loop {
            let Err(error) = relay(remote, request.clone(), &mut changes, &mut patience).await;
            match (error.downcast::<Error>()?, &mut patience) {
                (error, Some(patience)) => patience.bear(error).await?,
                (error, None) => return Err(error.into()),
            }
        }
    };
    tokio::select! {
        failed = follow => failed,
        () = &mut stop => Ok(()),
    }
}

/// Prints one stream until it breaks. Each stream begins with every matching device.
async fn relay(
    remote: &Remote,
    request: pb::StreamDevicesRequest,
    changes: &mut show::Changes,
    patience: &mut Option<Patience>,
) -> anyhow::Result<std::convert::Infallible> {
    let mut stream = remote.ask(remote.devices()?.stream_devices(request)).await?;
    while let Some(response) = remote.hear(stream.message()).await? {
        *patience = Some(Patience::new(WATCH_PATIENCE));
        changes.show(&response)?;
    }
    Err(Error::lost("the stream ended").into())
}

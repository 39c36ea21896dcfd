//! Reading and ruling, with a million commands and 100,000 devices stored.

use std::time::{Duration, Instant};

use actonce::client::{Client, Command};
use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::{
    backlog::submit,
    harness::{ScriptedWorker, pb},
    load::{Load, median, span, succeeded},
    row,
    shapes::{http, post},
    stack::{Stack, TYPE, Workers, client, device},
};

const DEVICES: usize = 100_000;
const COMMANDS: usize = 1_000_000;
const UNKNOWNS: usize = 10_000;

/// As long as a UUID, and in order like a UUIDv7.
pub fn id(index: usize) -> String {
    format!("{index:036}")
}

/// Runs this many commands to their outcomes.
pub async fn fill(client: &Client, count: usize, devices: usize) {
    let payload = Load::singles().payload;
    let command = |index| Command::new(id(index), device(index % devices), TYPE).payload(payload.clone());
    let batches = (0..count).step_by(1000).map(|first| (first..first + 1000).map(command).collect());
    let results = stream::iter(batches).map(|batch| client.send_batch(batch)).buffer_unordered(4);
    results.for_each(async |results| results.into_iter().for_each(|result| succeeded(result.unwrap()))).await;
}

pub async fn all() {
    let stack = Stack::start().await;
    let (server, client) = (&stack.server, client(&stack.server));
    let declare = |index| format!("devices.{}.labels.site = 's{}'\n", device(index), index % 1000);
    let catalog: String = (0..DEVICES).map(declare).collect();
    row("`apply` with 100,000 devices", median(1, async |_| server.apply(&catalog).await).await);
    row("The same file again", median(1, async |_| server.apply(&catalog).await).await);
    let began = Instant::now();
    let _workers = Workers::start(server, 1, DEVICES).await;
    row("Attaching a worker with 100,000 devices", span(began.elapsed()));

    // The oldest commands are the ones that each filter has to find.
    let rare =
        Command::new("needle", device(5), "rare").correlation_id("c").intent_key("k").label("order", "1");
    succeeded(client.send(rare).await.unwrap());
    leave_unknowns(&stack, &client).await;
    fill(&client, COMMANDS, DEVICES).await;
    stack.database.execute("VACUUM ANALYZE").await;
    let bytes = stack.bytes_a_command().await;
    row("On disk for each command, with a 100-byte payload", format_args!("{bytes} bytes"));

    lookups(&stack, &client).await;
    lists(&stack, &client).await;
    pages(&stack).await;

    let began = Instant::now();
    let mut outcomes = client
        .outcomes(pb::CommandFilter::default(), actonce::client::Start::Beginning)
        .all_transitions(true);
    let mut events = 0;
    while events < COMMANDS {
        events += outcomes.next().await.unwrap().events.len();
    }
    row(
        "A stream catching up",
        format_args!("{:.0} events/s", events as f64 / began.elapsed().as_secs_f64()),
    );
    let ruling = ["resolve", "--worker", "lost", "--dismiss", "--note", "The gateway burnt.", "--json"];
    row(
        "One ruling on 10,000 unknowns, by the CLI",
        median(1, async |_| server.cli(&ruling).await.exits(0)).await,
    );
}

/// A gateway takes commands and is never heard from again.
async fn leave_unknowns(stack: &Stack, client: &Client) {
    stack
        .server
        .apply("types.blind = { side_effect = 'action', retry = 'never', ack_timeout = '1ms' }")
        .await;
    let devices: Vec<_> = (0..100).map(|index| format!("lost{index}")).collect();
    let names: Vec<_> = devices.iter().map(String::as_str).collect();
    let _worker = ScriptedWorker::attach(&stack.server, "lost", &names).await;
    submit(client, UNKNOWNS, |index| Command::new(format!("lost {index}"), &devices[index % 100], "blind"))
        .await;
    while stack.database.count("actonce.outcomes WHERE needs_review").await < UNKNOWNS as i64 {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn lookups(stack: &Stack, client: &Client) {
    let (http, url, any) = (http(), stack.server.url(), |round: usize| id(round * 4999 % COMMANDS));
    row(
        "GetCommand with its audit trail",
        median(200, async |round| client.get(&any(round)).await.unwrap().unwrap()).await,
    );
    let json = async |round| {
        post(&http, &url, "CommandService/GetCommand", json!({ "commandId": any(round + 200) })).await
    };
    row("The same as JSON", median(200, json).await);
    let cli = async |round| {
        assert!(stack.server.command(&["get", &any(round + 400)]).output().unwrap().status.success())
    };
    row("The same by the CLI", median(20, cli).await);
}

async fn lists(stack: &Stack, client: &Client) {
    let (one, none) = (|name: &str| vec![name.to_owned()], pb::CommandFilter::default);
    let state = |state: pb::State| pb::CommandFilter { states: vec![state.into()], ..none() };
    let filters = [
        ("no filter", none()),
        ("a device", pb::CommandFilter { device_ids: one("d5"), ..none() }),
        ("a rare type", pb::CommandFilter { types: one("rare"), ..none() }),
        ("a correlation ID", pb::CommandFilter { correlation_id: "c".into(), ..none() }),
        ("an intent key", pb::CommandFilter { intent_key: "k".into(), ..none() }),
        ("a label", pb::CommandFilter { labels: [("order".into(), "1".into())].into(), ..none() }),
        ("succeeded", state(pb::State::Succeeded)),
        ("unknown", state(pb::State::Unknown)),
        ("executing", state(pb::State::Executing)),
        ("needs review", pb::CommandFilter { needs_review: true, ..none() }),
        ("a rare worker", pb::CommandFilter { worker_ids: one("lost"), ..none() }),
        ("a rare reason", pb::CommandFilter { reasons: one("ACK_TIMEOUT"), ..none() }),
    ];
    for (name, filter) in filters {
        let request = pb::ListCommandsRequest { filter: Some(filter), ..Default::default() };
        row(
            format_args!("ListCommands, {name}"),
            median(5, async |_| client.list(request.clone()).await.unwrap()).await,
        );
    }
    let request = pb::ListCommandsRequest {
        filter: Some(pb::CommandFilter { worker_ids: one("w0"), ..none() }),
        ..Default::default()
    };
    row(
        "ListCommands, a common worker",
        median(5, async |_| client.list(request.clone()).await.unwrap()).await,
    );
    let created_before = client.get(&id(1000)).await.unwrap().unwrap().create_time;
    let request = pb::ListCommandsRequest { created_before, ..Default::default() };
    row(
        "ListCommands, before an early time",
        median(5, async |_| client.list(request.clone()).await.unwrap()).await,
    );

    let filters = [
        ("a label", pb::DeviceFilter { labels: [("site".into(), "s7".into())].into(), ..Default::default() }),
        (
            "a presence that none has",
            pb::DeviceFilter { presences: vec![pb::Presence::Offline.into()], ..Default::default() },
        ),
    ];
    let mut devices = stack.server.devices();
    for (name, filter) in filters {
        let request = pb::ListDevicesRequest { filter: Some(filter), ..Default::default() };
        row(
            format_args!("ListDevices, {name}"),
            median(5, async |_| devices.list_devices(request.clone()).await.unwrap()).await,
        );
    }
}

async fn pages(stack: &Stack) {
    let http = http();
    let paths = [
        "/",
        "/commands",
        "/commands?state=unknown",
        "/commands?state=executing",
        "/commands?type=rare",
        "/commands?within=1s",
        "/commands?worker=lost",
        "/commands?reason=ACK_TIMEOUT",
        "/command?id=needle",
        "/review",
        "/devices",
        "/devices?presence=offline",
        "/device?id=d5",
        "/devices?label=site%3Ds7",
        "/workers",
        "/catalog",
        "/metrics",
    ];
    for path in paths {
        let url = format!("{}{path}", stack.server.url());
        let get =
            async |_| http.get(&url).send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap();
        row(format_args!("`GET {path}`"), median(5, get).await);
    }
}

//! Each kind of worker, against devices that answer at once. Shares are of the SDK worker's rate.

use std::time::Instant;

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    harness::{Mosquitto, MqttClient, Process, scratch},
    load::{Load, span},
    row,
    stack::{DEVICES, Stack, TYPE, client, device, megabytes, served},
};

const GATEWAY_DEVICES: usize = 100_000;

/// What a Shelly switch answers, to a command or to a read.
fn shelly(request: &Value) -> String {
    json!({ "id": request["id"], "result": { "was_on": false, "output": true } }).to_string()
}

/// A ready-made worker on a fresh server, and how long it took to serve its devices.
async fn start(kind: &str, arguments: Vec<String>, devices: usize) -> (Stack, Process, String, impl Drop) {
    let (stack, folder, began) = (Stack::start().await, scratch(), Instant::now());
    let mut command = stack.server.command(&["worker", kind, "--id", "w", "--journal"]);
    command.arg(folder.path().join("journal")).args(arguments);
    let worker = Process::spawn(command);
    served(&stack.server, devices).await;
    (stack, worker, span(began.elapsed()), folder)
}

pub async fn all() {
    let (stack, workers) = Stack::with_worker().await;
    let usual = Load::singles().run(&[client(&stack.server)]).await;
    row("The SDK worker, 512 callers", &usual);
    drop((workers, stack));

    let few = Load { callers: 32, devices: 32, type_name: TYPE, payload: Bytes::new(), ..Load::singles() };
    let listed =
        |suffix: &str| (0..few.devices).map(|index| format!("--device={}{suffix}", device(index))).collect();
    let program = [listed(""), vec!["--".to_owned(), "true".to_owned()]].concat();
    let exec = start("exec", program, few.devices).await;
    row("`worker exec -- true`, 32 callers", few.run(&[client(&exec.0.server)]).await);
    drop(exec);

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let switches =
        [listed(&format!("=http://{}", listener.local_addr().unwrap())), vec!["--preset=shelly".into()]];
    let answer = async |body: Bytes| shelly(&serde_json::from_slice(&body).unwrap());
    let serving = axum::serve(listener, axum::Router::new().fallback(answer));
    let _switches = AbortOnDropHandle::new(tokio::spawn(serving.into_future()));
    let http = start("http", switches.concat(), few.devices).await;
    let toggles = Load { type_name: "switch.toggle", ..few };
    row("`worker http`, 32 callers", toggles.run(&[client(&http.0.server)]).await);
    drop(http);

    let broker = Mosquitto::start().await;
    let answer = |_: &str, payload: &str| {
        let request: Value = serde_json::from_str(payload).unwrap();
        request["src"]
            .as_str()
            .map(|source| (format!("{source}/rpc"), shelly(&request)))
            .into_iter()
            .collect()
    };
    let switches = MqttClient::connect(&broker, "switches", "+/rpc", None, answer).await;
    (0..GATEWAY_DEVICES).for_each(|index| switches.send(&format!("{}/online", device(index)), "true", true));
    switches.catch_up().await;
    let arguments = vec![format!("--broker={}", broker.url()), "--preset=shelly".into()];
    let (stack, gateway, attach_time, _folder) = start("mqtt", arguments, GATEWAY_DEVICES).await;
    row("`worker mqtt` discovering and attaching 100,000 devices", attach_time);
    let load = Load { callers: 512, devices: DEVICES, ..toggles };
    let measured = load.run(&[client(&stack.server)]).await.beside(&usual);
    row(
        "`worker mqtt`, 512 callers",
        format_args!("{measured}, gateway at most {}", megabytes(&gateway, "VmHWM")),
    );
}

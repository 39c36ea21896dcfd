//! Throughput when the work, the interface or the deployment has another shape. Shares are of each group's first row.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use actonce::client::{self, Client};
use futures_util::future::{join_all, try_join};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use uuid::Uuid;

use crate::{
    harness::{Collector, Server, actonce, export_to, pb, run},
    load::{Load, Measured, closed_loop, median, span, succeeded},
    row,
    stack::{DEVICES, Stack, TYPE, Workers, client, device, served},
};

pub async fn shapes() {
    let (stack, workers) = Stack::with_worker().await;
    let clients = [client(&stack.server)];
    let (usual, micros) = stack.cost_of(&Load::singles()).await;
    row("512 callers", format_args!("{usual}, {micros:.0} µs each in the server"));
    let random = Load { id: |_, _| Uuid::new_v4().to_string(), ..Load::singles() };
    row("Random IDs (UUIDv4)", random.run(&clients).await.beside(&usual));

    // Each caller goes round its own devices with one ID for each, so after the first round all are copies.
    let copies = Load { id: |caller, nth| format!("{caller} {}", nth % 19), ..Load::singles() };
    row("Copies of finished commands", repeat(&stack, copies, &usual).await);
    let batches = Load::batches(128).run(&clients).await;
    let copies = Load { id: |caller, nth| format!("batch {caller} {}", nth % 2500), ..Load::batches(128) };
    row(
        "The same in batches of 128, beside new ones in such batches",
        repeat(&stack, copies, &batches).await,
    );

    row("One hot device, 512 callers", Load { devices: 1, ..Load::singles() }.run(&clients).await);
    let noise = std::iter::repeat_with(Uuid::new_v4).flat_map(Uuid::into_bytes).take(200 * 1024).collect();
    row(
        "200 KiB payloads, 32 callers",
        Load { callers: 32, payload: noise, ..Load::singles() }.run(&clients).await,
    );

    let mut readers = JoinSet::new();
    for index in 0..1000 {
        let filter = pb::CommandFilter { device_ids: vec![device(index * 7)], ..Default::default() };
        let mut outcomes = clients[0].outcomes(filter, client::Start::Now);
        outcomes.next().await.unwrap();
        readers.spawn(async move { while outcomes.next().await.is_ok() {} });
    }
    row("1,000 stream readers, a device each", Load::singles().run(&clients).await.beside(&usual));
    drop((readers, workers, stack));

    let stack = Stack::start().await;
    let workers = Workers::start(&stack.server, 1000, DEVICES).await;
    let (many, micros) = stack.cost_of(&Load::singles()).await;
    row(
        "1,000 workers, a journal each",
        format_args!("{}, {micros:.0} µs each in the server", many.beside(&usual)),
    );
    drop((workers, stack));

    let collector = Collector::start();
    let stack = Stack::start_with(|command| export_to(collector.address, "grpc", command)).await;
    let workers = Workers::start(&stack.server, 1, DEVICES).await;
    row(
        "Every command traced by the server",
        Load::singles().run(&[client(&stack.server)]).await.beside(&usual),
    );
    drop((workers, stack));

    let Stack { database, .. } = Stack::start().await;
    let (address, _relay) = delay(database.address).await;
    let server = Server::start(&database.url_through(address)).await;
    let _workers = Workers::start(&server, 1, DEVICES).await;
    row("2 ms to the database and back", Load::singles().run(&[client(&server)]).await.beside(&usual));
    row("The same, one caller", Load::alone().run(&[client(&server)]).await);
}

/// Measures a load for the second time, and counts what it then writes.
async fn repeat(stack: &Stack, copies: Load, usual: &Measured) -> String {
    let (clients, head) = ([client(&stack.server)], "SELECT max(position) FROM actonce.commits");
    Load { length: Duration::from_secs(2), ..copies.clone() }.run(&clients).await;
    let before: i64 = stack.database.value(head).await;
    let measured = copies.run(&clients).await.beside(usual);
    format!("{measured}, {} writes", stack.database.value::<i64>(head).await - before)
}

/// A relay that holds what it passes on for a millisecond each way.
async fn delay(target: SocketAddr) -> (SocketAddr, JoinSet<()>) {
    async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> std::io::Result<()> {
        let mut bytes = Vec::with_capacity(4 << 20);
        while from.read_buf(&mut bytes).await? > 0 {
            // The runtime's own timer rounds up to whole milliseconds.
            tokio::task::spawn_blocking(|| std::thread::sleep(Duration::from_micros(900))).await?;
            to.write_all(&bytes).await?;
            bytes.clear();
        }
        Err(std::io::ErrorKind::UnexpectedEof.into())
    }
    let (listener, mut relay) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), JoinSet::new());
    let address = listener.local_addr().unwrap();
    relay.spawn(async move {
        let mut links = JoinSet::new();
        while let Ok((near, _)) = listener.accept().await {
            let sockets = [near, TcpStream::connect(target).await.unwrap()];
            let [near, far] =
                sockets.map(|socket| socket.set_nodelay(true).map(|()| socket.into_split()).unwrap());
            links.spawn(try_join(pass(near.0, far.1), pass(far.0, near.1)));
        }
    });
    (address, relay)
}

pub async fn post(http: &reqwest::Client, url: &str, method: &str, body: Value) -> Value {
    let request = http.post(format!("{url}/actonce.v1.{method}")).header("content-type", "application/json");
    let reply = request.body(body.to_string()).send().await.unwrap().error_for_status().unwrap();
    serde_json::from_slice(&reply.bytes().await.unwrap()).unwrap()
}

pub fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

/// The longest that a live page goes without being drawn again, for as long as a loop runs.
async fn watch(url: String) -> Duration {
    let mut events = http().get(url).header("accept", "text/event-stream").send().await.unwrap();
    let (began, mut drawn, mut longest) = (Instant::now(), Instant::now(), Duration::ZERO);
    while began.elapsed() < Load::singles().length {
        if events.chunk().await.unwrap().unwrap().starts_with(b"event: page") {
            longest = longest.max(std::mem::replace(&mut drawn, Instant::now()).elapsed());
        }
    }
    longest.max(drawn.elapsed())
}

pub async fn interfaces() {
    let (stack, workers) = Stack::with_worker().await;
    let usual = Load::singles().run(&[client(&stack.server)]).await;
    row("gRPC, 512 callers", &usual);

    let (http, url, load) = (http(), stack.server.url(), Load::singles());
    let json = closed_loop((load.callers, 1), load.length, move |caller, round| {
        let (id, payload) = ((load.id)(caller, round), "eHh4".repeat(33));
        let command = json!({ "commandId": id, "deviceId": load.device(caller, round), "type": TYPE, "payload": payload });
        let (http, url) = (http.clone(), url.clone());
        async move {
            let reply = post(
                &http,
                &url,
                "CommandService/SubmitCommand",
                json!({ "command": command, "wait": "30s" }),
            )
            .await;
            assert_eq!(reply["command"]["state"], "STATE_SUCCEEDED");
        }
    });
    row("JSON over HTTP/1.1, 512 callers", json.await.beside(&usual));

    let watchers =
        ["/", "/commands"].repeat(5).into_iter().map(|path| watch(format!("{}{path}", stack.server.url())));
    let clients = [client(&stack.server)];
    let load = Load::singles();
    let (watched, gaps) = tokio::join!(load.run(&clients), join_all(watchers));
    row(
        "Beside 10 live console pages",
        format_args!(
            "{}, at most {} between updates",
            watched.beside(&usual),
            span(gaps.into_iter().max().unwrap())
        ),
    );

    let cli =
        |arguments: &[&str]| assert!(stack.server.command(arguments).output().unwrap().status.success());
    row("`actonce --version`", median(20, async |_| cli(&["--version"])).await);
    row("`actonce send`, to the outcome", median(20, async |_| cli(&["send", "d1", TYPE])).await);
    drop((workers, stack));
    tokens().await;
}

/// The difference is smaller than that between two runs, so the two take turns.
async fn tokens() {
    let mut rates = [0.0; 2];
    for round in 0..6 {
        let Stack { database, mut server } = Stack::start().await;
        let (server, token) = if round % 2 == 0 {
            (server, None)
        } else {
            server.terminate().await;
            let create = ["token", "create", "bench", "--role", "admin", "--database-url", &database.url()];
            let token = run(actonce(&create)).await.exits(0).stdout;
            (Server::start_with(actonce(&["serve", "--database-url", &database.url()])).await, Some(token))
        };
        let plain = client::Server::new(&server.url()).unwrap();
        let reached = [token.map_or(plain.clone(), |token| plain.token(token.trim()).unwrap())];
        let _workers = Workers::spawn(&reached, 1, DEVICES);
        // A device is unknown until the worker has announced it.
        while Client::new(&reached[0]).send(Load::alone().command(0, DEVICES - 1)).await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
        rates[round % 2] += Load::singles().run(&[Client::new(&reached[0])]).await.per_second;
    }
    row("gRPC with a token, over three runs each way", format_args!("{:.0}%", 100.0 * rates[1] / rates[0]));
}

pub async fn replicas() {
    let (stack, workers) = Stack::with_worker().await;
    let usual = Load::singles().run(&[client(&stack.server)]).await;
    row("One replica, 512 callers", &usual);
    let others = [Server::start(&stack.database.url()).await, Server::start(&stack.database.url()).await];

    let (elsewhere, load) = (client(&others[0]), Load::alone());
    let mut latencies = Vec::new();
    for nth in 0..20 {
        // Long enough for the replicas to go back to their idle pace.
        tokio::time::sleep(Duration::from_millis(150 + nth as u64)).await;
        let began = Instant::now();
        succeeded(elsewhere.send(load.command(0, nth)).await.unwrap());
        latencies.push(began.elapsed());
    }
    latencies.sort();
    row("A lone command, for a worker on another replica", span(latencies[10]));
    drop(workers);

    let all = [&stack.server, &others[0], &others[1]];
    stack.server.wait_until_detached("w0").await;
    let _workers = Workers::spawn(&all.map(|server| client::Server::new(&server.url()).unwrap()), 3, DEVICES);
    served(&stack.server, DEVICES).await;
    row(
        "Three replicas, callers and workers on each",
        Load::singles().run(&all.map(client)).await.beside(&usual),
    );
}

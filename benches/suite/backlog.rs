//! Commands that wait, and deadlines that fall due.

use std::time::{Duration, Instant, SystemTime};

use actonce::client::{Client, Command};
use futures_util::{StreamExt, stream};

use crate::{
    load::{Load, median, span},
    row,
    stack::{Stack, TYPE, client, megabytes},
};

const AWAY: usize = 10_000;

/// Stores commands, a thousand at a time.
pub async fn submit(client: &Client, count: usize, command: impl Fn(usize) -> Command) {
    let batches =
        (0..count).step_by(1000).map(|first| (first..count.min(first + 1000)).map(&command).collect());
    let results = stream::iter(batches).map(|batch| client.submit_batch(batch)).buffer_unordered(3);
    results.for_each(async |results| results.into_iter().for_each(|result| drop(result.unwrap()))).await;
}

pub async fn all() {
    let (stack, _workers) = Stack::with_worker().await;
    let clients = [client(&stack.server)];
    stack
        .server
        .apply(&(0..AWAY).map(|index| format!("devices.away{index} = {{}}\n")).collect::<String>())
        .await;
    let away = |id: String, index: usize| Command::new(id, format!("away{}", index % AWAY), TYPE);

    let ttl = Duration::from_millis(50);
    let mut delays = Vec::new();
    for round in 0..20 {
        let began = Instant::now();
        clients[0].send(away(format!("brief {round}"), round).ttl(ttl)).await.unwrap();
        delays.push(began.elapsed().saturating_sub(ttl));
    }
    delays.sort();
    row("From a deadline to its saved outcome, idle", span(delays[10]));

    let (ahead, began) = (Duration::from_secs(15), Instant::now());
    let expiry = SystemTime::now() + ahead;
    submit(&clients[0], 100_000, |index| away(format!("due {index}"), index).expire_time(expiry)).await;
    tokio::time::sleep_until((began + ahead).into()).await;
    while stack.database.count("(SELECT FROM actonce.jobs LIMIT 1) any_job").await > 0 {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    row("100,000 deadlines that fall due together", span(began.elapsed() - ahead));

    let usual = Load::singles().run(&clients).await;
    row("512 callers", &usual);
    let (day, began) = (Duration::from_secs(86_400), Instant::now());
    submit(&clients[0], 1_000_000, |index| away(format!("waiting {index:07}"), index).ttl(day)).await;
    row("Storing a million commands for devices that are away", span(began.elapsed()));
    // The vacuum that so many new rows bring on is not what is being measured.
    stack.database.execute("VACUUM ANALYZE").await;
    let beside = Load::singles().run(&clients).await.beside(&usual);
    row(
        "512 callers beside them",
        format_args!("{beside}, server at most {}", megabytes(&stack.server, "VmHWM")),
    );
    let cancel = async |round| clients[0].cancel(&format!("waiting {:07}", round * 4999), "").await.unwrap();
    row("Cancelling one of them", median(50, cancel).await);
}

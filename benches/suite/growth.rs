//! The long runs: a large database, and a quarter of an hour at full load.

use std::time::Duration;

use crate::{
    load::{Load, median},
    row,
    stack::{DEVICES, Stack, Workers, client, megabytes},
    stored::{fill, id},
};

pub async fn ten_million() {
    const COMMANDS: usize = 10_000_000;
    let (stack, _workers) = Stack::with_worker().await;
    let clients = [client(&stack.server)];
    fill(&clients[0], COMMANDS, DEVICES).await;
    // The machine's own speed changes over the minutes that this takes, so the two take turns afterwards.
    let load = Load { length: Duration::from_secs(10), ..Load::singles() };
    for _ in 0..3 {
        let full = load.run(&clients).await;
        let fresh = Stack::beside(|_| {}).await;
        let _workers = Workers::start(&fresh.server, 1, DEVICES).await;
        let empty = load.run(&[client(&fresh.server)]).await;
        row("512 callers on an empty database", &empty);
        row("With 10 million finished commands", full.beside(&empty));
    }
    let lookup = async |round| clients[0].get(&id(round * 49_999 % COMMANDS)).await.unwrap().unwrap();
    row("GetCommand among them", median(200, lookup).await);
    row("On disk for each", format_args!("{} bytes", stack.bytes_a_command().await));
}

pub async fn soak() {
    let stack = Stack::start_with(|command| _ = command.args(["--history-retention", "20s"])).await;
    let _workers = Workers::start(&stack.server, 1, DEVICES).await;
    let elsewhere = stack.database.connect().await;
    elsewhere
        .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
        .await
        .unwrap();

    let load = Load { length: Duration::from_secs(59), ..Load::singles() };
    let mut first = None;
    for minute in 1..=15 {
        // The server's work does not depend on what is stored, so its cost shows the machine's own changes of speed.
        let (measured, micros) = stack.cost_of(&load).await;
        let share = measured.beside(first.as_ref().unwrap_or(&measured));
        let oldest = "SELECT extract(epoch FROM now() - time)::bigint FROM actonce.log
                      WHERE fleet = 'default' AND position > (SELECT pruned FROM actonce.last_commit('default')) ORDER BY position LIMIT 1";
        let (memory, age) = (megabytes(&stack.server, "VmRSS"), stack.database.value::<i64>(oldest).await);
        row(
            format_args!("Minute {minute}"),
            format_args!("{share}, {micros:.0} µs each in the server, {memory}, {age} s of history kept"),
        );
        first.get_or_insert(measured);
    }
}

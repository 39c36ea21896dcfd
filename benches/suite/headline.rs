//! The work that the peers are measured on, and latency against a steady load.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::{
    load::{Load, Measured, histogram, succeeded},
    row,
    stack::{Stack, client, megabytes, processor_time},
};

pub async fn closed_loops() {
    let stack = Stack::start().await;
    let (before, idle) = (processor_time(stack.server.id()), Duration::from_secs(5));
    tokio::time::sleep(idle).await;
    let share = 100.0 * (processor_time(stack.server.id()) - before).as_secs_f64() / idle.as_secs_f64();
    row("Idle server", format_args!("{}, {share:.2}% of a core", megabytes(&stack.server, "VmRSS")));
    drop(stack);

    for (callers, batch) in [("512", "1"), ("4", "128"), ("4", "1000"), ("1", "1")] {
        let stack = Stack::start().await;
        let line = stack
            .server
            .cli(&["bench", "--json", "--callers", callers, "--batch", batch])
            .await
            .exits(0)
            .json();
        let (rate, p50, p99) = (&line["per_second"], &line["p50_ms"], &line["p99_ms"]);
        row(
            format_args!("`actonce bench --callers {callers} --batch {batch}`"),
            format_args!(
                "{rate}/s, p50 {p50} ms, p99 {p99} ms, server at most {}, {} bytes a command",
                megabytes(&stack.server, "VmHWM"),
                stack.bytes_a_command().await
            ),
        );
    }
}

/// Latency counts from when a command was due to be sent, so a stall is not hidden by a pause in the load.
pub async fn open_loop() {
    let (stack, _workers) = Stack::with_worker().await;
    let (client, load, seconds) = (client(&stack.server), Load::alone(), 3);
    for rate in [250, 1000, 2000, 4000, 6000, 8000, 10_000, 12_000, 14_000, 16_000] {
        let (began, mut calls) = (Instant::now(), JoinSet::new());
        for nth in 0..rate * seconds {
            let due = began + Duration::from_secs(nth as u64) / rate as u32;
            if due > Instant::now() {
                tokio::time::sleep_until(due.into()).await;
            }
            let (client, command) = (client.clone(), load.command(0, nth));
            calls
                .spawn(async move { client.send(command).await.map(succeeded).ok().map(|()| due.elapsed()) });
        }
        let micros = histogram(calls.join_all().await.into_iter().flatten());
        let refused = (rate * seconds) as u64 - micros.len();
        let measured = Measured { per_second: micros.len() as f64 / began.elapsed().as_secs_f64(), micros };
        row(format_args!("{rate} commands a second offered"), format_args!("{measured}, {refused} refused"));
        if measured.millis(0.5) > 500.0 {
            return;
        }
    }
}

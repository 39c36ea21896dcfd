//! Routines, schedules and rollouts.

use std::time::{Duration, Instant};

use actonce::{client::Command, model::Timestamp};
use serde_json::json;

use crate::{
    harness::Server,
    load::{Load, Measured, histogram, span, succeeded},
    row,
    shapes::{http, post},
    stack::{Stack, TYPE, Workers, client, device},
};

const FLEET: usize = 100_000;
const SCHEDULES: usize = 10_000;
const STEPS: u32 = 20;

pub async fn all() {
    let stack = Stack::start().await;
    let (server, clients) = (&stack.server, [client(&stack.server)]);
    let devices: String =
        (0..FLEET).map(|index| format!("devices.{}.labels.all = 'yes'\n", device(index))).collect();
    let step = format!("{{ device = 'd0', type = '{TYPE}' }},");
    server.apply(&format!("{devices}routines.chain.steps = [{}]", step.repeat(STEPS as usize))).await;
    // One more device, which is not in the rollout.
    let _workers = Workers::start(server, 1, FLEET + 1).await;

    let (http, url, began) = (http(), server.url(), Instant::now());
    for round in 0..5 {
        let request = json!({ "runId": format!("r{round}"), "routine": "chain", "wait": "30s" });
        assert_eq!(
            post(&http, &url, "AutomationService/StartRun", request).await["run"]["state"],
            "RUN_STATE_SUCCEEDED"
        );
    }
    row("A step of a routine, with its command", span(began.elapsed() / (5 * STEPS)));

    let usual = Load { devices: FLEET, ..Load::batches(1000) }.run(&clients).await;
    row("4 callers, batches of 1,000, over 100,000 devices", &usual);
    for in_flight in ["500", "4000"] {
        let work = format!(
            "A rollout to 100,000 devices, {in_flight} in flight; the latency is a single command's beside it"
        );
        row(work, roll_out(server, in_flight).await.beside(&usual));
    }

    let slot = Timestamp((jiff::Timestamp::now().as_second() + 6) * 1_000_000);
    let schedule = |index| {
        format!(
            "schedules.s{index} = {{ at = '{slot}', command = {{ device = '{}', type = 'rare' }} }}\n",
            device(index)
        )
    };
    server.apply(&(0..SCHEDULES).map(schedule).collect::<String>()).await;
    while stack.database.count("actonce.commands WHERE type = 'rare'").await < SCHEDULES as i64 {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let last: Timestamp =
        stack.database.value("SELECT max(create_time) FROM actonce.commands WHERE type = 'rare'").await;
    row("From a slot that 10,000 schedules share to the last one's command", span(last.since(slot)));
}

async fn roll_out(server: &Server, in_flight: &str) -> Measured {
    let (began, client) = (Instant::now(), client(server));
    let arguments = [
        "rollout",
        "start",
        TYPE,
        "--label",
        "all=yes",
        "--max-in-flight",
        in_flight,
        "--wait",
        "80s",
        "--json",
    ];
    let mut latencies = Vec::new();
    let beside_it = async {
        loop {
            let sent = Instant::now();
            succeeded(client.send(Command::new(Command::fresh_id(), device(FLEET), TYPE)).await.unwrap());
            latencies.push(sent.elapsed());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        output = server.cli(&arguments) => drop(output.exits(0)),
        () = beside_it => {}
    }
    Measured { per_second: FLEET as f64 / began.elapsed().as_secs_f64(), micros: histogram(latencies) }
}

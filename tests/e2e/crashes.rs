//! Under load, with races and with parts that keep dying, no command runs twice and no outcome lies.

use std::{
    cell::RefCell,
    time::{Duration, SystemTime},
};

use actonce::client::{self, Client, Command};
use futures_util::future::join_all;
use pb::Effect;

use crate::harness::*;

const QUICK: &str = "types.dose = { side_effect = 'action', ack_timeout = '1s', execution_timeout = '2s' }";

async fn assert_outcomes_are_true(server: &Server, ids: &[String], runs: &[String]) {
    for id in ids {
        let receipt = eventually("an outcome", async || server.get(id).await.ok().filter(|it| it.done)).await;
        let possible = match receipt.effect() {
            Effect::None => 0..=0,
            Effect::Confirmed => 1..=1,
            Effect::Possible | Effect::Unspecified => 0..=1,
        };
        assert!(possible.contains(&runs.iter().filter(|run| *run == id).count()), "{receipt:?}");
        assert!(receipt.transitions.iter().map(|it| it.step).eq(1..=receipt.step), "{receipt:?}");
        assert!(!reasons(&receipt).contains(&"CONTRADICTION"), "{receipt:?}");
    }
}

#[tokio::test]
async fn killed_replicas_workers_and_connections_repeat_nothing() {
    let (database, link, first) = start_through_proxy(QUICK).await;
    let mut replicas = [first, Server::start(&database.url_through(link.address)).await];
    let devices = ["a", "b", "c", "d"];
    let mut workers = [
        ExecWorker::start(&replicas[0], "w0", &devices).await,
        ExecWorker::start(&replicas[1], "w1", &devices).await,
    ];
    let clients = replicas.each_ref().map(|it| Client::new(&client::Server::new(&it.url()).unwrap()));
    let (ids, stopping) = (RefCell::new(Vec::new()), RefCell::new(false));
    let expiry = SystemTime::now() + Duration::from_secs(300);

    let load = join_all(devices.repeat(2).into_iter().map(async |device| {
        while !*stopping.borrow() {
            let command = Command::new(Command::fresh_id(), device, "dose").expire_time(expiry);
            for sent in join_all(clients.iter().map(|client| client.send(command.clone()))).await {
                sent.unwrap();
            }
            ids.borrow_mut().push(command.id().to_owned());
        }
    }));
    tokio::join!(load, async {
        for round in 0..12 {
            let goal = ids.borrow().len() + 12;
            until("more outcomes", async || ids.borrow().len() >= goal).await;
            match round % 3 {
                0 => replicas[round % 2].restart().await,
                1 => workers[round % 2].respawn(),
                _ => link.cut(),
            }
        }
        stopping.replace(true);
    });
    assert_outcomes_are_true(&replicas[0], &ids.take(), &[workers[0].runs(), workers[1].runs()].concat())
        .await;
}

#[tokio::test]
async fn a_cancel_that_races_its_submission_on_another_replica_tells_the_truth() {
    let (database, server) = start(CATALOG).await;
    let other = Server::start(&database.url()).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let ids: Vec<_> = (0..40).map(|index| index.to_string()).collect();
    let (mut calls, mut withdrawn) = (other.commands(), Vec::new());
    for id in &ids {
        let cancel =
            calls.cancel_command(pb::CancelCommandRequest { command_id: id.clone(), note: String::new() });
        let (submitted, cancelled) = tokio::join!(server.submit(spec(id, "door-1", "door.unlock")), cancel);
        let answer = cancelled.unwrap().into_inner().cancellation();
        assert_eq!(
            submitted.unwrap().disposition() == pb::Disposition::New,
            answer != pb::Cancellation::NeverSeen
        );
        withdrawn
            .extend(matches!(answer, pb::Cancellation::Done | pb::Cancellation::NeverSeen).then_some(id));
    }
    server.outcome_of(spec("last", "door-1", "door.unlock")).await;
    assert!(worker.runs().iter().all(|run| !withdrawn.contains(&run)));
    assert_outcomes_are_true(&server, &ids, &worker.runs()).await;
}

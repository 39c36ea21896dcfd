//! Intent keys, order in a lane, the desired-state guard, and cancelling.

use std::time::{Duration, SystemTime};

use pb::{Cancellation, CommandSpec, Disposition, State};
use serde_json::json;

use crate::harness::*;

async fn cancel(server: &Server, id: &str) -> (Cancellation, bool) {
    let request = pb::CancelCommandRequest { command_id: id.into(), note: String::new() };
    let answer = server.commands().cancel_command(request).await.unwrap().into_inner();
    (answer.cancellation(), answer.duplicate)
}

#[tokio::test]
async fn an_intent_key_leads_to_one_command_until_that_ends_without_effect() {
    let (_database, server) = start(CATALOG).await;
    let keyed = |id, device| CommandSpec { intent_key: "order".into(), ..spec(id, device, "door.unlock") };
    assert_eq!(server.outcome_of(with_ttl(keyed("expired", "door-1"), 1)).await.state(), State::Expired);
    let worker = SdkWorker::start(&server, "w1", &["door-1", "lamp-1"]).await;
    assert_eq!(server.outcome_of(keyed("a", "door-1")).await.command_id, "a");

    assert_eq!(server.submit(keyed("b", "door-1")).await.unwrap().disposition(), Disposition::SameIntent);
    assert_eq!(server.get("b").await.unwrap(), server.get("a").await.unwrap());
    assert_eq!(refused(server.submit(keyed("c", "lamp-1")).await), "INTENT_KEY_REUSED stored=no");
    assert_eq!(refused(server.submit(spec("b", "lamp-1", "door.unlock")).await), "ID_REUSED stored=no");
    assert_eq!(worker.runs(), ["a"]);
}

#[tokio::test]
async fn cancel_gives_each_of_its_four_answers_and_the_same_again() {
    let (_database, server) = start(CATALOG).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    server.outcome_of(spec("over", "door-1", "door.unlock")).await;
    server.submit(doing("running", "door-1", "door.unlock", "hang")).await.unwrap();
    server.submit(spec("waiting", "door-1", "door.unlock")).await.unwrap();
    worker.wait_for_runs(2).await;
    for (id, answer) in [
        ("waiting", Cancellation::Done),
        ("running", Cancellation::Requested),
        ("over", Cancellation::TooLate),
        ("unseen", Cancellation::NeverSeen),
    ] {
        assert_eq!(cancel(&server, id).await, (answer, false));
        assert_eq!(cancel(&server, id).await, (answer, answer != Cancellation::TooLate));
    }
    worker.release();
    server.wait_for("running", State::Succeeded).await;
    assert_eq!(server.outcome_of(spec("unseen", "door-1", "door.unlock")).await.state(), State::Cancelled);
    server.outcome_of(spec("last", "door-1", "door.unlock")).await;
    assert_eq!(worker.runs(), ["over", "running", "last"]);
}

#[tokio::test]
async fn a_deep_queue_goes_out_by_priority_and_then_arrival_across_a_restart() {
    let (_database, mut server) = start(CATALOG).await;
    let command = |index: i32| CommandSpec {
        priority: index * 7 % 5 - 2,
        ..spec(&index.to_string(), "door-1", "door.unlock")
    };
    let mut commands: Vec<_> = (0..300).map(command).collect();
    for some in commands.chunks(70) {
        server.submit_all(some.to_vec()).await;
    }
    server.restart().await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    worker.wait_for_runs(300).await;
    commands.sort_by_key(|command| -command.priority);
    assert_eq!(worker.runs(), commands.into_iter().map(|command| command.command_id).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_busy_lane_holds_up_no_other_and_presses_do_not_pile_up() {
    let types = "types.stop = { side_effect = 'action', lane = 'stop' }\n\
                 types.press = { side_effect = 'action', when_busy = 'reject' }";
    let (_database, server) = start(&format!("{types}{CATALOG}")).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    server.submit(doing("press", "door-1", "press", "hang")).await.unwrap();
    worker.wait_for_runs(1).await;
    assert_eq!(refused(server.submit(spec("again", "door-1", "press")).await), "DEVICE_BUSY stored=no");
    let behind = server.submit(spec("behind", "door-1", "door.unlock")).await.unwrap().command.unwrap();
    assert_eq!((&*behind.reason, &*behind.related_command_id), ("WAITING_IN_LANE", "press"));
    server.outcome_of(spec("stop", "door-1", "stop")).await;
    assert_eq!(worker.runs(), ["press", "stop"]);
}

#[tokio::test]
async fn a_command_is_not_sent_before_its_start_time() {
    let (_database, server) = start(CATALOG).await;
    let _worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let start = SystemTime::now() + Duration::from_secs(1);
    server
        .outcome_of(CommandSpec { start_time: Some(start.into()), ..spec("a", "door-1", "door.unlock") })
        .await;
    let dispatch = server.wait_for("a", State::Succeeded).await.transitions.swap_remove(1);
    assert!(SystemTime::try_from(dispatch.time.unwrap()).unwrap() + Duration::from_micros(1) >= start);
}

#[tokio::test]
async fn a_desired_state_is_sent_only_when_it_is_news() {
    let (_database, server) = start(CATALOG).await;
    let set = |id, on| spec_with(id, "lamp-1", "switch.set", json!({ "on": on }));
    server.submit(set("stale", false)).await.unwrap();
    server.submit(set("on", true)).await.unwrap();
    assert_eq!(server.submit(set("twin", true)).await.unwrap().disposition(), Disposition::SameIntent);
    assert_eq!(server.wait_for("stale", State::Superseded).await.related_command_id, "on");

    let mut worker = ScriptedWorker::attach(&server, "w1", &["lamp-1"]).await;
    for (id, on) in [("on", true), ("off", false), ("on again", true)] {
        server.submit(set(id, on)).await.unwrap();
        let (attempt, delivery) = worker.delivery().await;
        worker.report(&attempt, pb::ReportStatus::Succeeded).await;
        let (device_id, presence) = ("lamp-1".into(), pb::Presence::Online.into());
        let (state, after_fence) = (delivery.params, attempt.fence);
        worker
            .update(pb::DeviceUpdate { device_id, presence, state, after_fence, ..Default::default() })
            .await;
        let repeat = CommandSpec { command_id: format!("{id}, repeated"), ..set(id, on) };
        assert_eq!(server.outcome_of(repeat).await.state(), State::AlreadySatisfied);
    }
    assert_eq!(worker.delivered(), ["on", "off", "on again"]);
}

//! The real client against a server that answers from a script, on a paused clock.

mod script;

use std::time::{Duration, SystemTime};

use serde_json::json;
use tokio::time::Instant;

use self::script::{Call, Reply, Script};
use super::*;
use crate::model::{Disposition, Refusal, Stored};

fn unlock() -> Command {
    Command::new("c1", "door", "door.unlock")
}

fn expiring() -> Command {
    unlock().expire_time(SystemTime::UNIX_EPOCH + Duration::from_secs(script::EXPIRY))
}

fn lost() -> Reply {
    Reply::Fail(Error::lost("connection reset"))
}

fn unreachable() -> Reply {
    Reply::Fail(Error::Unreachable { server: "here".into(), cause: "refused".into() })
}

fn refused(code: Code) -> Reply {
    Reply::Fail(Error::Refused(Refusal::new(code, "REASON", "Refused.")))
}

fn taken(reason: &'static str) -> Reply {
    Reply::Fail(Error::Refused(Refusal::new(Code::AlreadyExists, reason, "Taken.")))
}

fn commit_lost() -> Reply {
    let refusal = Refusal::new(Code::Unavailable, "COMMIT_LOST", "Lost.");
    Reply::Fail(Error::Refused(Refusal { stored: Stored::Unknown, ..refusal }))
}

fn summary(result: &Result<Submitted, SendError>) -> String {
    match result {
        Ok(submitted) => submitted.receipt.verdict().to_string(),
        Err(SendError::NotStored(_)) => "not stored".into(),
        Err(SendError::InDoubt { .. }) => "still in doubt".into(),
        Err(SendError::Unfinished { .. }) => "unfinished".into(),
    }
}

#[tokio::test(start_paused = true)]
async fn each_fault_is_met_with_exactly_these_calls() {
    use {Call::*, Reply::*};
    let missing = || (Get, refused(Code::NotFound));
    for (case, command, expected, steps) in [
        ("no fault", unlock(), "succeeded", vec![(Submit, Done)]),
        ("a refusal", unlock(), "not stored", vec![(Submit, refused(Code::NotFound))]),
        ("no server", unlock(), "not stored", vec![(Submit, unreachable())]),
        (
            "no server yet, and a fixed expiry",
            expiring(),
            "succeeded",
            vec![(SubmitExpiring, unreachable()), (SubmitExpiring, Done)],
        ),
        ("a lost answer", unlock(), "succeeded", vec![(Submit, lost()), (Get, Done), (Compare, Done)]),
        ("a silent server", unlock(), "succeeded", vec![(Submit, Silence), (Get, Done), (Compare, Done)]),
        (
            "a lost commit",
            unlock(),
            "succeeded",
            vec![(Submit, commit_lost()), (Get, unreachable()), (Get, Live), (Compare, Live), (Get, Done)],
        ),
        (
            "another command has the ID",
            unlock(),
            "not stored",
            vec![(Submit, lost()), (Get, Done), (Compare, taken("ID_REUSED"))],
        ),
        (
            "a restore takes the ID, and another command its intent key",
            unlock(),
            "still in doubt",
            vec![(Submit, lost()), (Get, Done), (Compare, taken("INTENT_KEY_REUSED"))],
        ),
        ("a lost request", unlock(), "did_not_act", vec![(Submit, lost()), missing(), (Cancel, NeverSeen)]),
        (
            "a lost request with a ttl",
            unlock().ttl(Duration::from_secs(60)),
            "did_not_act",
            vec![(Submit, lost()), missing(), (Cancel, NeverSeen)],
        ),
        (
            "the request overtakes the cancellation",
            unlock(),
            "succeeded",
            vec![(Submit, lost()), missing(), (Cancel, Done), (Compare, Done)],
        ),
        (
            "a lost request with a fixed expiry",
            expiring(),
            "succeeded",
            vec![
                (SubmitExpiring, lost()),
                missing(),
                (SubmitExpiring, refused(Code::ResourceExhausted)),
                missing(),
                (SubmitExpiring, Done),
            ],
        ),
        (
            "the copy is refused, which does not speak for the first",
            expiring(),
            "still in doubt",
            vec![
                (SubmitExpiring, lost()),
                missing(),
                (SubmitExpiring, refused(Code::AlreadyExists)),
                missing(),
                (Cancel, refused(Code::PermissionDenied)),
            ],
        ),
        (
            "the token is revoked meanwhile",
            unlock(),
            "still in doubt",
            vec![(Submit, lost()), (Get, refused(Code::Unauthenticated))],
        ),
        (
            "the database is rewound between two calls",
            unlock(),
            "still in doubt",
            vec![(Submit, lost()), (Get, Done), (Compare, StoredAnew)],
        ),
        (
            "a restart while waiting",
            unlock(),
            "succeeded",
            vec![(Submit, Live), (Get, Live), (Get, lost()), (Get, unreachable()), (Get, Done)],
        ),
        ("a restore while waiting", unlock(), "unfinished", vec![(Submit, Live), missing()]),
    ] {
        let script = Script::new(steps);
        let result = Client::over(script.clone()).send(command).await;
        assert_eq!((summary(&result).as_str(), script.left()), (expected, 0), "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_our_own_lost_request_is_not_called_a_duplicate() {
    let script = Script::new(vec![(Call::Submit, Reply::Done)]);
    let copy = Client::over(script).send(unlock()).await.unwrap();
    let script =
        Script::new(vec![(Call::Submit, lost()), (Call::Get, Reply::Done), (Call::Compare, Reply::Done)]);
    let recovered = Client::over(script).send(unlock()).await.unwrap();
    assert_eq!((copy.disposition, recovered.disposition), (Some(Disposition::Duplicate), None));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_stays_away_is_given_up_on_once_patience_is_spent() {
    for (first, expected) in [(lost(), "still in doubt"), (Reply::Live, "unfinished")] {
        let script = Script::new(vec![(Call::Batch(3), first)]).then_always(unreachable());
        let began = Instant::now();
        let client = Client::over(script).patience(Duration::from_secs(7));
        let results = client.send_batch(vec![unlock(); 3]).await;
        assert_eq!(results.iter().map(summary).collect::<Vec<_>>(), [expected; 3]);
        assert_eq!(began.elapsed().as_secs(), 7);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_runs_out_gives_a_live_receipt_without_hammering_a_draining_server() {
    let mut steps = vec![(Call::Submit, Reply::Live)];
    steps.extend(vec![(Call::Get, Reply::Live); 10]);
    let result = Client::over(Script::new(steps)).send_within(unlock(), Duration::from_secs(1)).await;
    assert_eq!(summary(&result), "live");
}

#[tokio::test(start_paused = true)]
async fn params_that_would_change_on_the_way_are_refused_and_spare_their_neighbours() {
    let deep = (0..20).fold(json!({}), |inner, _| json!({ "a": inner }));
    let params = [json!({ "n": [(1u64 << 53) + 1] }), json!({ "n": (1u64 << 53) - 1 }), deep, json!([1])];
    let client = Client::over(Script::new(vec![(Call::Batch(1), Reply::Done)]));
    let results = client.send_batch(params.map(|params| unlock().params(params)).into()).await;
    let summaries: Vec<_> = results.iter().map(summary).collect();
    assert_eq!(summaries, ["not stored", "succeeded", "not stored", "not stored"]);
}

#[tokio::test(start_paused = true)]
async fn a_broken_stream_resumes_from_its_last_cursor() {
    let script = Script::new(vec![
        (Call::Stream(None), Reply::Cursors(vec!["1", "2"])),
        (Call::Stream(Some("2".into())), unreachable()),
        (Call::Stream(Some("2".into())), Reply::Cursors(vec!["3"])),
        (Call::Stream(Some("3".into())), refused(Code::OutOfRange)),
    ]);
    let mut outcomes = Client::over(script.clone()).outcomes(Default::default(), Start::Now);
    let mut cursors = Vec::new();
    while let Ok(response) = outcomes.next().await {
        cursors.push(response.cursor);
    }
    assert_eq!((cursors.join(" ").as_str(), script.left()), ("1 2 3", 0));
}

#[tokio::test]
async fn a_refused_connection_stored_nothing_and_a_dropped_one_may_have() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let server = Server::new(&socket.local_addr().unwrap().to_string()).unwrap();
    let client = Client::new(&server).patience(Duration::ZERO);
    assert_eq!(summary(&client.send(unlock()).await), "not stored");

    let listener = socket.listen(1).unwrap();
    let hang_up_on_the_request = async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        let mut heard = Vec::new();
        while !heard.windows(11).any(|bytes| bytes == b"door.unlock") {
            assert!(tokio::io::AsyncReadExt::read_buf(&mut stream, &mut heard).await.unwrap() > 0);
        }
    };
    let (result, ()) = tokio::join!(client.send(unlock()), hang_up_on_the_request);
    assert_eq!(summary(&result), "still in doubt");
}

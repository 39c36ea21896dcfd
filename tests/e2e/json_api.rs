//! The RPCs over plain HTTP: Connect's protocol and server-sent events.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use prost::Message;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

const SUBMIT: &str = "CommandService/SubmitCommand";
const OUTCOMES: &str = "CommandService/StreamOutcomes";

/// Each frame's flag and message, to the stream's end.
async fn frames(request: reqwest::RequestBuilder) -> Vec<(u8, Value)> {
    let response = request.send().await.unwrap();
    assert_eq!(response.status(), 200);
    assert_eq!(response.headers()["content-type"], "application/connect+json");
    let (body, mut frames) = (within("the stream's end", response.bytes()).await.unwrap(), Vec::new());
    let mut rest = &body[..];
    while let Some(([flag, length @ ..], after)) = rest.split_first_chunk::<5>() {
        let message;
        (message, rest) = after.split_at(u32::from_be_bytes(*length) as usize);
        frames.push((*flag, serde_json::from_slice(message).unwrap()));
    }
    frames
}

#[tokio::test]
async fn a_command_sent_as_json_is_the_same_command_in_grpc_and_in_binary() {
    let (_database, server) = start(CATALOG).await;
    let (caller, worker) = (Holder::nobody(&server), ExecWorker::start(&server, "w", &["door-1"]).await);
    let params = json!({ "seconds": 5, "ratio": 0.1, "who": "Zoë\n", "list": [null, true] });
    let command = json!({ "command_id": "c", "deviceId": "door-1", "type": "door.unlock", "params": params });
    let request =
        caller.post(SUBMIT, "Application/JSON; charset=utf-8").header("x-correlation-id", "order-1");
    let body = format!("\u{feff}{}\r\n", json!({ "command": command, "wait": "80s" }));
    let receipt = Answer::to(request.body(body)).await.ok()["command"].take();
    assert_eq!((&receipt["state"], &receipt["result"]), (&json!("STATE_SUCCEEDED"), &params));
    assert_eq!(receipt["correlationId"], "order-1");

    let command = spec_with("c", "door-1", "door.unlock", params);
    let over_grpc = server.submit(command.clone()).await.unwrap();
    assert_eq!(over_grpc.disposition(), pb::Disposition::Duplicate);
    let binary = pb::SubmitCommandRequest { command: Some(command), wait: None }.encode_to_vec();
    let reply = caller.post(SUBMIT, "application/proto").body(binary).send().await.unwrap();
    assert_eq!(pb::SubmitCommandResponse::decode(reply.bytes().await.unwrap()).unwrap(), over_grpc);
    assert_eq!(worker.runs(), ["c"]);
}

#[tokio::test]
async fn every_error_has_connects_code_and_says_whether_anything_was_stored() {
    let (database, server) = start(CATALOG).await;
    let caller = Holder::nobody(&server);
    let post = |body: &str| caller.post(SUBMIT, "application/json").body(body.to_owned());
    let with =
        |more: &str| post(&format!(r#"{{"command":{{"commandId":"c","type":"door.unlock",{more}}}}}"#));
    let deep = format!(r#""deviceId":"door-1","params":{}1{}"#, r#"{"a":"#.repeat(60), "}".repeat(60));
    for (request, status, code, cause) in [
        (with(r#""deviceId":"door-2""#), 404, "not_found", "door-1"),
        (with(r#""deviceId":"door-1","intent":"k""#), 400, "invalid_argument", "intent"),
        (with(r#""deviceId":"door-1","params":"pin=4711""#), 400, "invalid_argument", "line 1"),
        (with(r#""deviceId":"door-1","params":{"n":9007199254740993}"#), 400, "invalid_argument", "2^53"),
        (with(&deep), 400, "invalid_argument", "nested"),
        (post("{} {}"), 400, "invalid_argument", "trailing"),
        (post(""), 400, "invalid_argument", "command is required"),
        (post("{}").header("connect-timeout-ms", "soon"), 400, "invalid_argument", "connect-timeout-ms"),
        (post("{}").header("content-encoding", "gzip"), 501, "unimplemented", "Compressed"),
        (caller.post(SUBMIT, "text/plain").body("{}"), 415, "unimplemented", "application/json"),
        (caller.subscription(SUBMIT, json!({})), 405, "unimplemented", "POST"),
        (caller.subscription(OUTCOMES, json!({ "cursor": "x" })), 400, "invalid_argument", "not a cursor"),
    ] {
        let answer = Answer::to(request).await;
        let (error, text) = (answer.json(), &answer.text);
        assert_eq!((answer.status, &error["code"]), (status, &json!(code)), "{text}");
        assert!(text.contains(cause) && !text.contains("4711"), "{text}");
        let detail = &error["details"][0];
        let bytes = BASE64_STANDARD_NO_PAD.decode(detail["value"].as_str().unwrap()).unwrap();
        assert_eq!(tonic_types::pb::ErrorInfo::decode(&bytes[..]).unwrap().metadata["stored"], "no");
        assert_eq!(detail["type"], "google.rpc.ErrorInfo");
    }
    assert_eq!(database.count("actonce.commands").await, 0);

    let waiting = r#"{"command":{"commandId":"c","deviceId":"door-1","type":"door.unlock"},"wait":"80s"}"#;
    let answer = Answer::to(post(waiting).header("connect-timeout-ms", "200")).await;
    assert_eq!(
        (answer.status, &answer.json()["details"][0]["debug"]["metadata"]["stored"]),
        (504, &json!("unknown"))
    );
}

#[tokio::test]
async fn connect_streams_come_in_frames_and_the_last_says_how_they_ended() {
    let (_database, server) = start(CATALOG).await;
    let caller = Holder::nobody(&server);
    let stream = |rpc, body| caller.post(rpc, "application/connect+json").body(body);
    let hello = json!({ "hello": { "workerId": "w", "journalId": "j", "capacity": 1 } });
    let attached = frames(stream("WorkerService/Attach", framed(hello))).await;
    assert_eq!(attached[0].1["welcome"]["heartbeatInterval"], "2s");
    assert_eq!(attached.last(), Some(&(2, json!({}))));

    for (request, reason) in [
        (stream(OUTCOMES, framed(json!({}))).header("connect-timeout-ms", "300"), "TIMED_OUT"),
        (stream(OUTCOMES, framed(json!({ "cursor": "x" }))), "MALFORMED_CURSOR"),
        (stream(OUTCOMES, b"{}".into()), "UNDECODABLE_REQUEST"),
        (stream(OUTCOMES, vec![0, 255, 0, 0, 0]), "REQUEST_TOO_LARGE"),
    ] {
        let (flag, end) = frames(request).await.pop().unwrap();
        assert_eq!((flag, &end["error"]["details"][0]["debug"]["reason"]), (2, &json!(reason)));
    }
}

#[tokio::test]
async fn events_resume_from_the_last_id_across_a_restart_with_no_gap_or_repeat() {
    let (_database, mut server) = start(CATALOG).await;
    let (caller, request) = (Holder::nobody(&server), json!({ "fromBeginning": true }));
    let mut events = caller.events(OUTCOMES, request.clone()).await;
    caller.cancel("first").await.ok();
    events.until("events", "commandId", "first").await;
    server.terminate().await;
    assert_eq!(events.failure().await, "SHUTTING_DOWN");

    server.restart().await;
    let caller = Holder::nobody(&server);
    caller.cancel("second").await.ok();
    let mut resumed =
        Events::of(caller.subscription(OUTCOMES, request).header("last-event-id", events.last_id)).await;
    caller.cancel("third").await.ok();
    let events = resumed.until("events", "commandId", "third").await;
    assert_eq!(events.iter().map(|event| &event["commandId"]).collect::<Vec<_>>(), ["second", "third"]);
}

#[tokio::test]
async fn only_a_minted_token_is_taken_from_a_url() {
    let (_database, server, admin) = start_closed(CATALOG).await;
    let in_url = |holder: &Holder| {
        let path = format!("/actonce.v1.DeviceService/StreamDevices?access_token={}", holder.secret());
        Holder::nobody(&server).request(Method::GET, &path)
    };
    assert_eq!(Answer::to(in_url(&admin)).await.reason(), "TOKEN_IN_URL");
    Events::of(in_url(&admin.mint(json!({})).await)).await.until("devices", "deviceId", "lamp-1").await;
}

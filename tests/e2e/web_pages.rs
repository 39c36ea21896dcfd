//! What a page in a browser can do to a server, by the headers that browsers send.

use reqwest::Method;
use serde_json::json;

use crate::harness::*;

const APP: &str = "https://app.example";

#[tokio::test]
async fn without_tokens_only_its_own_and_listed_origins_can_send_a_command() {
    let database = Database::fresh().await;
    let serve = [
        "serve",
        "--no-auth",
        "--allow-origin",
        "https://App.example:443/",
        "--database-url",
        &database.url(),
    ];
    let server = Server::start_with(actonce(&serve)).await;
    server.apply(CATALOG).await;
    let (page, own, port) = (Holder::nobody(&server), server.address().to_string(), server.address().port());
    let (rebound, local) = (format!("other.example:{port}"), format!("localhost:{port}"));
    let json = "application/json";
    let cases = [
        (&own, server.url(), json, "OK"),
        (&local, format!("http://{local}"), json, "OK"),
        (&own, APP.into(), json, "OK"),
        (&own, "https://other.example".into(), json, "FOREIGN_ORIGIN"),
        (&own, "https://other.example".into(), "text/plain", "FOREIGN_ORIGIN"),
        (&own, "http://127.0.0.1:1".into(), json, "FOREIGN_ORIGIN"),
        (&own, "null".into(), json, "FOREIGN_ORIGIN"),
        (&own, server.url(), "application/x-www-form-urlencoded", "UNSUPPORTED_REQUEST"),
        (&rebound, format!("http://{rebound}"), json, "FOREIGN_HOST"),
    ];
    for (number, (host, origin, content_type, reason)) in cases.into_iter().enumerate() {
        let command = json!({ "commandId": number.to_string(), "deviceId": "door-1", "type": "door.unlock" });
        let request = page
            .post("CommandService/SubmitCommand", content_type)
            .body(json!({ "command": command }).to_string());
        let answer = Answer::to(request.header("host", host).header("origin", &origin)).await;
        assert_eq!(answer.reason(), reason, "{host} {origin} {content_type}");
    }
    assert_eq!(database.count("actonce.commands").await, 3);

    let read = page.request(Method::GET, "/metrics").header("host", &rebound);
    assert_eq!(Answer::to(read).await.reason(), "FOREIGN_HOST");
    let grpc = page.post("CommandService/ListCommands", "application/grpc").body(vec![0; 5]);
    let reply =
        grpc.header("host", &rebound).header("origin", format!("http://{rebound}")).send().await.unwrap();
    assert_eq!(reply.headers()["grpc-status"], "7");
}

#[tokio::test]
async fn only_listed_origins_may_read_answers_and_errors() {
    let database = Database::fresh().await;
    let server =
        Server::start_with(actonce(&["serve", "--allow-origin", APP, "--database-url", &database.url()]))
            .await;
    for (origin, allowed) in [(APP, true), ("https://app.example.other.example", false)] {
        for (method, status) in [(Method::OPTIONS, 200), (Method::POST, 401)] {
            let request = Holder::nobody(&server).request(method, "/actonce.v1.CommandService/SubmitCommand");
            let request = request.header("origin", origin).header("content-type", "application/json");
            let reply = request.header("access-control-request-method", "POST").send().await.unwrap();
            assert_eq!(reply.status(), status);
            assert_eq!(reply.headers().contains_key("access-control-allow-origin"), allowed, "{origin}");
            assert!(!reply.headers().contains_key("access-control-allow-credentials"));
        }
    }
    run(actonce(&["serve", "--allow-origin", "*"])).await.exits(2).says("not an origin");
}

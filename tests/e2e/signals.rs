//! Traces, metrics, logs and reflection.

use std::{fs, net::SocketAddr};

use prost::Message;
use serde_json::{Value, json};

use crate::harness::*;

async fn exporting(database: &Database, collector: SocketAddr, protocol: &str) -> Server {
    let mut serve = actonce(&["serve", "--no-auth", "--database-url", &database.url()]);
    export_to(collector, protocol, &mut serve);
    let server = Server::start_with(serve).await;
    server.apply(CATALOG).await;
    server
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn one_trace_runs_from_the_caller_across_a_restart_to_the_program() {
    let (database, collector) = (Database::fresh().await, Collector::start());
    let mut server = exporting(&database, collector.address, "grpc").await;
    let (trace, mut parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331".to_owned());
    let mut send = server.command(&["send", "door-1", "door.unlock", "--id", "a", "--wait", "0s"]);
    send.args(["--correlation-id", "visit-7"]).env("TRACEPARENT", format!("00-{trace}-{parent}-01"));
    export_to(collector.address, "grpc", &mut send);
    run(send).await.exits(3);
    let span = async |name| {
        let find =
            async || collector.received.spans.lock().unwrap().iter().find(|it| it.name == name).cloned();
        eventually(&format!("the span {name}"), find).await
    };
    span("submit").await;
    server.kill();
    let worker =
        ExecWorker::spawn(&server.url(), "w1", &["door-1"], |it| export_to(collector.address, "grpc", it));
    worker.end_with(r#"printf '%s' "$TRACEPARENT $ACTONCE_CORRELATION_ID" >context"#);
    server.restart().await;
    server.wait_for("a", pb::State::Succeeded).await;

    for name in ["send", "submit", "dispatch", "execute"] {
        let span = span(name).await;
        assert_eq!((hex(&span.trace_id), hex(&span.parent_span_id)), (trace.into(), parent), "{name}");
        parent = hex(&span.span_id);
    }
    assert_eq!(
        fs::read_to_string(worker.path("context")).unwrap(),
        format!("00-{trace}-{parent}-01 visit-7")
    );
    let exported =
        async || collector.received.metrics.lock().unwrap().iter().any(|it| it.name == "actonce.outcomes");
    until("metrics over OTLP", exported).await;
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_command_and_no_exit() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let dead = listener.local_addr().unwrap();
    for protocol in ["grpc", "http/protobuf"] {
        let mut server = exporting(&Database::fresh().await, dead, protocol).await;
        let _worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
        let mut send = server.command(&["send", "door-1", "door.unlock"]);
        export_to(dead, protocol, &mut send);
        send.env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000");
        run(send).await.exits(0);
        server.terminate().await.exits(0);
    }
}

/// The sum of the samples with this name and label.
fn total(metrics: &str, name: &str, label: &str) -> f64 {
    let samples =
        metrics.lines().filter(|line| line.starts_with(&format!("actonce_{name}{{")) && line.contains(label));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[tokio::test]
async fn metrics_count_what_happened_and_a_copy_moves_only_the_dedup_counter() {
    let (_database, server) = start(CATALOG).await;
    let _worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let mut stream = server.stream_after(&server.cursor().await, false).await.unwrap();
    for behaviour in ["miss once", "fail", "be unsure"] {
        server.outcome_of(doing(behaviour, "door-1", "door.unlock", behaviour)).await;
    }
    stream.events(3).await;
    server.submit(spec("waiting", "lamp-1", "door.unlock")).await.unwrap();
    let before = server.scrape().await;
    for (name, label, expected) in [
        ("commands_total", r#"type="door.unlock""#, 4.0),
        ("outcomes_total", r#"state="succeeded""#, 1.0),
        ("outcomes_total", "", 3.0),
        ("retries_total", "", 1.0),
        ("device_errors_total", r#"code="E42""#, 1.0),
        ("time_in_state_seconds_count", r#"state="created""#, 3.0),
        ("backlog", r#"state="created""#, 1.0),
        ("needs_review", "", 1.0),
    ] {
        assert_eq!(total(&before, name, label), expected, "{name} in {before}");
    }
    assert!(
        total(&before, "backlog_age_seconds", "") > 0.0
            && total(&before, "stream_lag_seconds_count", "") > 0.0
    );
    assert!(!before.contains("door-1"));

    server.outcome_of(doing("fail", "door-1", "door.unlock", "fail")).await;
    let after = server.scrape().await;
    let moved =
        after.lines().filter(|line| !line.starts_with('#') && !before.lines().any(|old| old == *line));
    let moved: Vec<_> =
        moved.filter(|line| !line.contains("backlog_age") && !line.contains(r#"layer="report""#)).collect();
    assert_eq!(total(&moved.join("\n"), "dedup_hits_total", r#"layer="command_id""#), 1.0);
    assert_eq!(moved.len(), 1, "{moved:?}");
}

#[tokio::test]
async fn json_logs_carry_the_correlation_and_trace_of_a_command_and_no_params() {
    let database = Database::fresh().await;
    let mut serve =
        actonce(&["serve", "--no-auth", "--log-format", "json", "--database-url", &database.url()]);
    serve.env("ACTONCE_LOG", "actonce=debug");
    let mut server = Server::start_with(serve).await;
    server.apply(CATALOG).await;
    let _worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let receipt = server.outcome_of(spec_with("a", "door-1", "door.unlock", json!({"pin": "hunter2"}))).await;
    let log = server.terminate().await.stderr;

    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let about_it: Vec<_> = lines.filter(|line| line["command_id"] == "a").collect();
    assert_eq!(about_it.len(), receipt.step as usize);
    for line in about_it {
        assert!(
            line["correlation_id"] == receipt.correlation_id
                && line["trace_id"] == receipt.traceparent[3..35]
        );
    }
    assert!(!log.contains("hunter2") && !log.contains(&database.password));
}

/// Does what a client with no proto files does: lists the services, and fetches their files and every import.
macro_rules! reflect {
    ($version:ident, $server:expr) => {{
        use tonic_reflection::pb::$version::{
            ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
            server_reflection_request::MessageRequest as Ask,
            server_reflection_response::MessageResponse as Answer,
        };
        let mut client = ServerReflectionClient::new($server.connection());
        let (mut questions, mut files) = (vec![Ask::ListServices(String::new())], Vec::new());
        while let Some(question) = questions.pop() {
            let request = ServerReflectionRequest { host: String::new(), message_request: Some(question) };
            let mut answers =
                client.server_reflection_info(tokio_stream::once(request)).await.unwrap().into_inner();
            match answers.message().await.unwrap().unwrap().message_response.unwrap() {
                Answer::ListServicesResponse(listed) => {
                    questions.extend(listed.service.into_iter().map(|it| Ask::FileContainingSymbol(it.name)));
                }
                Answer::FileDescriptorResponse(found) => {
                    let file =
                        prost_types::FileDescriptorProto::decode(&*found.file_descriptor_proto[0]).unwrap();
                    if !files.contains(&file) {
                        questions.extend(file.dependency.iter().cloned().map(Ask::FileByFilename));
                        files.push(file);
                    }
                }
                other => panic!("{other:?}"),
            }
        }
        prost_reflect::DescriptorPool::from_file_descriptor_set(prost_types::FileDescriptorSet {
            file: files,
        })
        .unwrap()
    }};
}

#[tokio::test]
async fn both_reflections_list_the_services_and_resolve_every_import() {
    let (_database, server) = start(CATALOG).await;
    for pool in [reflect!(v1, server), reflect!(v1alpha, server)] {
        for service in ["actonce.v1.CommandService", "actonce.v1.WorkerService", "grpc.health.v1.Health"] {
            assert!(pool.get_service_by_name(service).is_some(), "{service}");
        }
    }
}

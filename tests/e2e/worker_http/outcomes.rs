//! What each response, or the lack of one, proves.

use super::*;

const CONFIG: &str = r#"
types.press.side_effect = "action"

[commands.press]
path = "/press/{{ params.how }}"
headers.X-Note = "{{ params.note | default('none') }}"
confirm = "reply"
"#;

async fn start(url: &str) -> (Stock, Process) {
    let stock = Stock::start(&["bell"]).await;
    stock.write("bell.toml", CONFIG);
    let mut worker = stock.worker_command("http", "web", &format!("--config bell.toml --device bell={url}"));
    worker.env("http_proxy", url).env("HTTP_PROXY", url);
    let worker = Process::spawn(worker);
    stock.wait_for_worker("web", &["bell"]).await;
    (stock, worker)
}

#[tokio::test]
async fn whatever_the_answer_the_device_sees_one_request() {
    let device = Device::start(|request| match request.target.rsplit('/').next().unwrap() {
        "drop" => Answer::HangUp,
        "stall" => Answer::Stall,
        "307" => Answer::With("307 Moved\r\nLocation: /press/ok", String::new()),
        "400" => Answer::With("400 Bad", String::new()),
        "403" => Answer::With("403 Forbidden", String::new()),
        "503" => Answer::With("503 Busy\r\nRetry-After: 0", String::new()),
        _ => Answer::ok(""),
    })
    .await;
    let (mut stock, _worker) = start(&device.url).await;
    let failed = (State::Failed, pb::Effect::Possible);
    let rows = [
        ("ok", CONFIRMED),
        ("drop", IN_DOUBT),
        ("307", IN_DOUBT),
        ("400", failed),
        ("403", REJECTED),
        ("503", IN_DOUBT),
        ("stall", IN_DOUBT),
    ];
    for (how, verdict) in rows {
        if how == "stall" {
            stock.adjust("bell", r#"execution_timeout = "3s""#).await;
        }
        ends(stock.send("bell", "press", json!({ "how": how })).await, verdict);
    }
    assert_eq!(device.targets(""), rows.map(|(how, _)| format!("POST /press/{how}")));
}

#[tokio::test]
async fn only_a_failure_to_connect_is_not_sent() {
    let closed = Port::reserve();
    let (stock, _worker) = start(&format!("http://{}", closed.address)).await;
    let command = ends(stock.send("bell", "press", json!({ "how": "ok" })).await, NEVER_SENT);
    assert_eq!((command.attempts, command.reason.as_str()), (3, "CONNECT_FAILED"));
}

#[tokio::test]
async fn a_request_carries_its_ids_and_params_stay_in_their_place() {
    let device = Device::start(|_| Answer::ok("")).await;
    let (stock, _worker) = start(&format!("{}/base/", device.url.replace("//", "//ann:pw@"))).await;
    for params in [
        json!({ "how": ".." }),
        json!({ "how": "/other" }),
        json!({ "how": "a", "note": "x\r\nHost: other" }),
    ] {
        ends(stock.send("bell", "press", params).await, REJECTED);
    }
    let command = spec_with("order-1", "bell", "press", json!({ "how": "@a?b#c d" }));
    let receipt = ends(stock.outcome_of(command).await, CONFIRMED);
    assert_eq!(device.targets(""), ["POST /base/press/%40a%3Fb%23c%20d"]);
    let (head, trace) =
        (device.received("").remove(0).head, format!("Traceparent: {:.35}", receipt.traceparent));
    for header in ["Idempotency-Key: order-1\r\n", &trace, "Authorization: Basic YW5uOnB3\r\n"] {
        assert!(head.contains(header), "{header} is not in {head}");
    }
}

#[tokio::test]
async fn a_command_for_a_device_with_an_untrusted_certificate_is_not_sent() {
    use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
    let (ours, device) = (authority("ours"), Device::start(|_| Answer::ok("")).await);
    let (certificate, key) = issue("127.0.0.1", &ours);
    let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
    #[allow(deprecated, reason = "the product uses ring too")]
    let provider = std::sync::Arc::new(rustls::crypto::ring::default_provider());
    let tls = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap());
    let tls = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(tls.unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, plain) =
        (format!("https://{}", listener.local_addr().unwrap()), device.url.replace("http://", ""));
    tokio::spawn(async move {
        loop {
            if let Ok(mut secure) = tls.accept(listener.accept().await.unwrap().0).await {
                let _ = tokio::io::copy_bidirectional(
                    &mut secure,
                    &mut tokio::net::TcpStream::connect(&plain).await.unwrap(),
                )
                .await;
            }
        }
    });
    let (stock, mut untrusting) = start(&url).await;
    ends(stock.send("bell", "press", json!({ "how": "a" })).await, NEVER_SENT);
    untrusting.terminate().await;
    stock.write("ca.pem", ours.pem());
    let _worker =
        stock.worker("http", "web", &format!("--config bell.toml --device bell={url} --device-ca ca.pem"));
    ends(stock.send("bell", "press", json!({ "how": "b" })).await, CONFIRMED);
    assert_eq!(device.targets(""), ["POST /press/b"]);
}

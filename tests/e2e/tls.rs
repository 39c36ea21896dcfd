//! TLS and mutual TLS, with certificates that are renewed under running programs.

use std::{fs, path::Path};

use actonce::{client, wire::tls::TlsFiles};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::harness::{pb::device_service_client::DeviceServiceClient, *};

/// Makes a new authority in `NAME-ca.pem`, and a certificate from it in `NAME.pem` and `NAME.key`.
fn issue(folder: &Path, name: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, uuid::Uuid::new_v4().to_string());
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    for (ending, pem) in
        [("-ca.pem", authority.pem()), (".pem", certificate.pem()), (".key", key.serialize_pem())]
    {
        // As an editor on Windows saves it.
        fs::write(folder.join(format!("{name}{ending}")), format!("\u{feff}{}", pem.replace('\n', "\r\n")))
            .unwrap();
    }
}

fn serve(folder: &Path, database: &Database, more: &[&str]) -> std::process::Command {
    let mut command =
        actonce(&["serve", "--no-auth", "--database-url", &database.url(), "--tls-cert", "server.pem"]);
    command.args(more).current_dir(folder);
    command
}

#[tokio::test]
async fn a_server_takes_up_a_renewed_certificate_and_keeps_its_old_one_over_a_broken_one() {
    let (folder, database) = (scratch(), Database::fresh().await);
    let path = |name: &str| folder.path().join(name);
    issue(folder.path(), "server");
    issue(folder.path(), "other");
    let mismatched = serve(folder.path(), &database, &["--tls-key", "other.key", "--listen", "127.0.0.1:0"]);
    run(mismatched).await.exits(1).says("other.key cannot be used");

    let mut server = Server::start_with(serve(folder.path(), &database, &["--tls-key", "server.key"])).await;
    let url = format!("https://{}", server.address());
    let list = async |url: &str, ca: &str| {
        run(actonce(&["devices", "--server", url, "--server-ca", path(ca).to_str().unwrap()])).await
    };
    list(&url, "server-ca.pem").await.exits(0);
    list(&url, "other-ca.pem").await.exits(1).says("certificate");
    list(&server.url(), "server-ca.pem").await.exits(1).says("https://");
    server.cli(&["devices"]).await.exits(1);

    fs::copy(path("other.pem"), path("server.pem")).unwrap();
    server.wait_for_line("the old ones stay in use").await;
    list(&url, "server-ca.pem").await.exits(0);
    fs::copy(path("other.key"), path("server.key")).unwrap();
    server.wait_for_line("were reloaded").await;
    list(&url, "other-ca.pem").await.exits(0);
}

#[tokio::test]
async fn mutual_tls_admits_only_its_authority_and_clients_and_workers_take_up_renewed_files() {
    let (folder, database) = (scratch(), Database::fresh().await);
    let path = |name: &str| folder.path().join(name);
    let issue_all = || ["server", "client", "other"].map(|name| issue(folder.path(), name));
    issue_all();
    let more = ["--tls-key", "server.key", "--tls-client-ca", "client-ca.pem"];
    let mut server = Server::start_with(serve(folder.path(), &database, &more)).await;
    let url = format!("https://{}", server.address());
    let devices = |name: Option<&str>| {
        let identity = name.map(|name| (path(&format!("{name}.pem")), path(&format!("{name}.key"))));
        let files = TlsFiles { ca: Some(path("server-ca.pem")), identity };
        DeviceServiceClient::new(client::Server::new(&url).unwrap().tls(files).unwrap().connection())
    };
    for name in [None, Some("other")] {
        devices(name).list_devices(pb::ListDevicesRequest::default()).await.unwrap_err();
    }
    let _worker = ExecWorker::spawn(&url, "w", &["door-1"], |command| {
        command.arg("--server-ca").arg(path("server-ca.pem"));
        command
            .env("ACTONCE_IDENTITY_CERT", path("client.pem"))
            .env("ACTONCE_IDENTITY_KEY", path("client.key"));
    });
    let mut caller = devices(Some("client"));
    for _ in 0..2 {
        server.wait_for_line("A worker attached").await;
        until("an answer", async || caller.list_devices(pb::ListDevicesRequest::default()).await.is_ok())
            .await;
        server.kill();
        issue_all();
        server.restart().await;
    }
}

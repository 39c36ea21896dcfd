//! Logins, TLS, versions, and mistakes in the file.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::*;

#[tokio::test]
async fn tls_and_credentials_are_checked_and_a_refusal_names_its_cause() {
    let (stock, ours) = (Stock::start(&[]).await, authority("ours"));
    stock.write("ca.pem", ours.pem());
    stock.write("other.pem", authority("other").pem());
    for name in ["127.0.0.1", "client"] {
        let (certificate, key) = issue(name, &ours);
        stock.write(&format!("{name}.pem"), certificate);
        stock.write(&format!("{name}.key"), key);
    }
    let folder = stock.folder.path().display();
    run(program("mosquitto_passwd", &["-c", "-b", &format!("{folder}/passwords"), "ann", "s3cr@t"]))
        .await
        .exits(0);
    let broker = Mosquitto::start_with(&format!(
        "cafile {folder}/ca.pem\ncertfile {folder}/127.0.0.1.pem\nkeyfile {folder}/127.0.0.1.key\n\
         require_certificate true\npassword_file {folder}/passwords"
    ))
    .await;
    let (address, rest) =
        (broker.address(), "--preset tasmota --client-cert client.pem --client-key client.key");

    for version in ["5", "3.1.1"] {
        gateway(
            &stock,
            &format!("mqtts://ann:s3cr%40t@{address}"),
            &format!("{rest} --device-ca ca.pem --mqtt-version {version}"),
        )
        .await;
        let wrong = format!(
            "--broker mqtts://{address} {rest} --device-ca ca.pem --mqtt-version {version} --username ann --password hunter2"
        );
        let refused =
            run(stock.worker_command("mqtt", "gateway", &wrong)).await.says("Check the user name, password");
        assert!(refused.code != Some(0) && !refused.stderr.contains("hunter2"));
    }
    let untrusted = format!("--broker mqtts://ann:s3cr%40t@{address} {rest} --device-ca other.pem");
    run(stock.worker_command("mqtt", "gateway", &untrusted)).await.says("TLS failed");
    run(stock.worker_command("mqtt", "gateway", &format!("--broker mqtt://{address} {rest}")))
        .await
        .says("asks for no TLS");
}

#[tokio::test]
async fn a_broker_that_refuses_mqtt_5_gets_3_1_1() {
    let (stock, broker) = (Stock::start(&[]).await, Mosquitto::start().await);
    let old = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut gateway = stock.worker(
        "mqtt",
        "gateway",
        &format!("--broker mqtt://{} --preset tasmota", old.local_addr().unwrap()),
    );
    let mut first = within("a connection", old.accept()).await.unwrap().0;
    assert_ne!(first.read(&mut [0; 256]).await.unwrap(), 0);
    first.write_all(&[0x20, 2, 0, 1]).await.unwrap();
    let (mut second, mut onward) = (
        within("a connection", old.accept()).await.unwrap().0,
        TcpStream::connect(broker.address()).await.unwrap(),
    );
    tokio::select! {
        _ = gateway.wait_for_line("with MQTT 3.1.1") => {}
        ended = tokio::io::copy_bidirectional(&mut second, &mut onward) => panic!("{ended:?}"),
    }
}

#[tokio::test]
async fn a_retained_command_of_another_client_is_reported() {
    let (stock, broker) = (Stock::start(&[]).await, Mosquitto::start().await);
    MqttClient::listen(&broker, "other", "none").await.retain("cmnd/plug/POWER1", "ON").await;
    let mut gateway = gateway(&stock, &broker.url(), "--preset tasmota --device plug lamp").await;
    assert!(gateway.wait_for_line("left a retained command").await.contains("cmnd/plug/POWER1"));
}

#[tokio::test]
async fn a_mistake_in_the_file_gives_its_line_and_the_nearest_name() {
    let stock = Stock::start(&[]).await;
    for (mistake, said) in [
        ("comands = {}", "line 3: \"comands\" is not a key of \"the file\". Did you mean \"commands\"?"),
        (
            "commands.'switch.set'.topik = 'a'",
            "line 3: \"topik\" is not a key of \"switch.set\". Did you mean \"topic\"?",
        ),
        (
            "commands.x.topic = '{{ nmae }}'",
            "line 3: topic uses \"nmae\", which is not known here. Did you mean \"name\"?",
        ),
        ("commands.x.topic = '{{ name'", "line 3: topic is not a template"),
        (
            "commands.x = { topic = 'a', confirm = 'reply' }",
            "line 3: confirm = \"reply\" needs a [reply] table",
        ),
        ("commands.x = { topic = 'a', text = '', json = {} }", "line 3: text and json exclude each other"),
        ("devices.plug.rely = 2", "line 3: \"rely\" is not a key of \"plug\". Did you mean \"relay\"?"),
        ("vars.rely = 2", "line 3: No template uses the variable \"rely\". Did you mean \"relay\"?"),
        ("types.'switch.set'.side_efect = 'none'", "line 3: \"side_efect\" is not a key"),
        ("types.'switch.toggle'.side_effect = 'action'", "line 3: \"switch.toggle\" could never succeed"),
        ("devices = ['a', 'a']", "listed twice"),
        ("devices = ['a+']", "The device \"a+\" has no usable topic"),
        ("devices = [", "This is not valid TOML"),
    ] {
        stock.write("bad.toml", format!("preset = 'tasmota'\n\n{mistake}"));
        let refused =
            run(stock.worker_command("mqtt", "gateway", "--broker mqtt://127.0.0.1:0 --config bad.toml"))
                .await
                .says(said);
        assert!(refused.code != Some(0) && !stock.folder.path().join("gateway").exists());
    }
    run(stock.worker_command("mqtt", "gateway", "--broker mqtt://127.0.0.1:0 --preset tasmoto"))
        .await
        .says("Did you mean \"tasmota\"?");
}

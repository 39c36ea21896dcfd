//! Lost links, restarts and stalls.

use std::{net::SocketAddr, sync::Arc};

use pb::{Presence, State};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    sync::SetOnce,
};

use super::*;

const TASMOTA: &str = "--preset tasmota --device plug";

#[tokio::test]
async fn no_command_waits_at_the_broker_for_a_device_that_reconnects() {
    let (mut stock, broker) = (Stock::start(&["plug"]).await, Mosquitto::start().await);
    let plug = tasmota(&broker, "plug").await;
    let _gateway = gateway(&stock, &broker.url(), TASMOTA).await;
    stock.wait_for_presence("plug", Presence::Online).await;
    ends(stock.send("plug", "switch.set", on(true)).await, CONFIRMED);
    plug.publish("stat/plug/RESULT", json!({ "POWER": "OFF" })).await;
    stock.wait_for_state("plug", "on", json!(false), false).await;

    // It is gone, and still shown online.
    drop(plug);
    stock.wait_for_presence("plug", Presence::Offline).await;
    let spy = MqttClient::listen(&broker, "spy", "cmnd/#").await;
    spy.retain("tele/plug/LWT", "Online").await;
    stock.give_up_soon("plug").await;
    ends(stock.send("plug", "switch.set", on(true)).await, IN_DOUBT);
    assert_eq!(spy.wait_for_message(1).await, "ON");

    assert_eq!(commands(&tasmota(&broker, "plug").await).await, [""; 0]);
}

#[tokio::test]
async fn a_restarted_broker_makes_presence_unknown_and_then_replies_are_heard_again() {
    let (stock, mut broker) = (Stock::start(&["relay"]).await, Mosquitto::start().await);
    let shelly = MqttClient::listen(&broker, "shelly", "relay/rpc").await;
    shelly.retain("relay/online", true).await;
    let link = Proxy::to(broker.address()).await;
    let _gateway = gateway(&stock, &format!("mqtt://{}", link.address), "--preset shelly").await;
    stock.wait_for_presence("relay", Presence::Online).await;
    stock.submit(spec("during", "relay", "switch.toggle")).await.unwrap();
    let (topic, reply) = shelly_reply(&shelly.wait_for_message(1).await, json!({ "result": {} }));

    broker.kill();
    stock.wait_for_presence("relay", Presence::Unknown).await;
    link.refuse();
    broker.restart().await;
    let answer = |_: &str, request: &str| vec![shelly_reply(request, json!({ "result": {} }))];
    let shelly = MqttClient::connect(&broker, "shelly", "relay/rpc", None, answer).await;
    shelly.retain("relay/online", true).await;
    link.resume();
    stock.wait_for_presence("relay", Presence::Online).await;
    shelly.publish(&topic, reply).await;
    ends(stock.wait_for("during", State::Succeeded).await, CONFIRMED);
    assert_eq!(commands(&shelly).await.len(), 0);

    // One that is waiting when the link comes back goes out only after the subscriptions.
    link.refuse();
    stock.wait_for_presence("relay", Presence::Unknown).await;
    stock.submit(spec("after", "relay", "switch.toggle")).await.unwrap();
    until("the gateway to take it", async || stock.get("after").await.unwrap().attempts == 1).await;
    link.resume();
    ends(stock.wait_for("after", State::Succeeded).await, CONFIRMED);
    assert_eq!(commands(&shelly).await.len(), 1);
}

#[tokio::test]
async fn the_brokers_word_is_no_reply_and_a_late_reply_settles_the_command() {
    let (mut stock, broker) = (Stock::start(&["relay"]).await, Mosquitto::start().await);
    let shelly = MqttClient::listen(&broker, "shelly", "relay/rpc").await;
    shelly.retain("relay/online", true).await;
    let mut gateway = gateway(&stock, &broker.url(), "--preset shelly").await;
    stock.wait_for_presence("relay", Presence::Online).await;
    stock.give_up_soon("relay").await;

    let silent = ends(stock.send("relay", "switch.toggle", json!({})).await, IN_DOUBT);
    gateway.wait_for_line("did not answer in time").await;
    let (topic, reply) = shelly_reply(&shelly.wait_for_message(1).await, json!({ "result": {} }));
    shelly.publish(&topic, reply).await;
    assert!(ends(stock.wait_for(&silent.command_id, State::Succeeded).await, CONFIRMED).late);

    stock.submit(spec("crash", "relay", "switch.toggle")).await.unwrap();
    shelly.wait_for_message(2).await;
    gateway.respawn();
    gateway.wait_for_line("Connected to the broker").await;
    ends(stock.wait_for("crash", State::Unknown).await, IN_DOUBT);
    assert_eq!(commands(&shelly).await.len(), 2);
}

#[tokio::test]
async fn a_gateway_frozen_past_a_deadline_hears_the_reply_that_came_meanwhile() {
    let (mut stock, broker) = (Stock::start(&[]).await, Mosquitto::start().await);
    let answer = |_: &str, request: &str| vec![shelly_reply(request, json!({ "result": {} }))];
    let shelly = MqttClient::connect(&broker, "shelly", "relay/rpc", None, answer).await;
    let link = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let arguments = format!("--broker mqtt://{} --preset shelly --device relay", link.local_addr().unwrap());
    let mut gateway = stock.worker("mqtt", "gateway", &arguments);
    let mut near = within("a connection", link.accept()).await.unwrap().0;
    let mut far = TcpStream::connect(broker.address()).await.unwrap();
    let ((mut from_gateway, mut to_gateway), (mut from_broker, mut to_broker)) = (near.split(), far.split());
    let (thaw, mut bytes) = (tokio::sync::Notify::new(), vec![0; 64 * 1024]);
    let requests = async {
        while let Ok(length @ 1..) = from_gateway.read(&mut bytes).await {
            let is_command = String::from_utf8_lossy(&bytes[..length]).contains("Switch.Toggle");
            if is_command {
                gateway.freeze();
            }
            to_broker.write_all(&bytes[..length]).await.unwrap();
            if is_command {
                thaw.notified().await;
                gateway.thaw();
            }
        }
    };
    let story = async {
        stock.wait_for_worker("gateway", &["relay"]).await;
        stock.adjust("relay", r#"ack_timeout = "3s", execution_timeout = "3s", max_attempts = 20"#).await;
        stock.submit(spec("press", "relay", "switch.toggle")).await.unwrap();
        stock.wait_for("press", State::Unknown).await;
        thaw.notify_one();
        ends(stock.wait_for("press", State::Succeeded).await, CONFIRMED);
    };
    tokio::select! {
        () = story => assert_eq!(commands(&shelly).await.len(), 1),
        () = requests => panic!("The gateway hung up on the broker."),
        ended = tokio::io::copy(&mut from_broker, &mut to_gateway) => panic!("{ended:?}"),
    }
}

#[tokio::test]
async fn a_cut_after_the_write_is_unknown_and_nothing_is_published_again() {
    let (stock, broker) = (Stock::start(&["plug"]).await, Mosquitto::start().await);
    let (plug, link) = (tasmota(&broker, "plug").await, Proxy::to(broker.address()).await);
    let _gateway = gateway(&stock, &format!("mqtt://{}", link.address), TASMOTA).await;
    stock.wait_for_presence("plug", Presence::Online).await;

    link.drop_reply_to("TOGGLE");
    stock.submit(spec("cut", "plug", "switch.toggle")).await.unwrap();
    plug.wait_for_message(1).await;
    link.cut();
    assert_eq!(ends(stock.wait_for("cut", State::Unknown).await, IN_DOUBT).reason, "BROKER_LOST");
    ends(stock.send("plug", "switch.set", on(false)).await, CONFIRMED);
    assert_eq!(commands(&plug).await, ["cmnd/plug/POWER1 TOGGLE", "cmnd/plug/POWER1 OFF"]);
}

#[tokio::test]
async fn commands_that_expire_during_a_stall_never_come_out_of_the_queue() {
    let (stock, broker) = (Stock::start(&["plug"]).await, Mosquitto::start().await);
    let (plug, link) = (tasmota(&broker, "plug").await, Proxy::to(broker.address()).await);
    let _gateway = gateway(&stock, &format!("mqtt://{}", link.address), TASMOTA).await;
    stock.wait_for_presence("plug", Presence::Online).await;

    link.go_silent();
    let mut unsent = 0;
    for id in ["a", "b", "c"] {
        stock.submit(with_ttl(spec(id, "plug", "switch.toggle"), 700)).await.unwrap();
        // A write that follows the broker's last word closely is not preceded by a test of the link.
        let settled = async || {
            stock.get(id).await.ok().filter(|it| it.state() == State::Expired || it.reason == "BROKER_LOST")
        };
        unsent += usize::from(eventually("its outcome", settled).await.effect() == pb::Effect::None);
    }
    link.resume();
    ends(stock.send("plug", "switch.set", on(false)).await, CONFIRMED);
    assert!(
        unsent >= 2 && commands(&plug).await.len() <= 4 - unsent,
        "{unsent} and {:?}",
        commands(&plug).await
    );
}

/// A link that stops taking bytes at the first command, so that most of a large one stays with the sender.
#[derive(Default)]
struct Bottleneck {
    stalled: SetOnce<()>,
    released: SetOnce<()>,
    drained: SetOnce<()>,
}

impl Bottleneck {
    fn open(self: Arc<Self>, broker: SocketAddr) -> SocketAddr {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(1024).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(1).unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            let (mut from_gateway, mut to_gateway) = listener.accept().await.unwrap().0.into_split();
            let (mut from_broker, mut to_broker) = TcpStream::connect(broker).await.unwrap().into_split();
            let forward = async {
                let mut buffer = [0; 512];
                while let Ok(read @ 1..) = from_gateway.read(&mut buffer).await {
                    if buffer[..read].ends_with(b"xxxx") && self.stalled.set(()).is_ok() {
                        self.released.wait().await;
                    }
                    to_broker.write_all(&buffer[..read]).await.unwrap();
                }
                to_broker.shutdown().await.unwrap();
            };
            let back = async {
                let _ = tokio::io::copy(&mut from_broker, &mut to_gateway).await;
                tokio::io::copy(&mut from_broker, &mut tokio::io::sink()).await
            };
            let _ = tokio::join!(forward, back);
            self.drained.set(()).unwrap();
        });
        address
    }
}

#[tokio::test]
async fn a_command_in_the_socket_buffer_is_discarded_at_its_deadline_or_when_the_gateway_dies() {
    for killed in [false, true] {
        let (mut stock, broker) = (Stock::start(&["sign"]).await, Mosquitto::start().await);
        stock.write("sign.toml", "devices = ['sign']\ncommands.show = { topic = 'sign', text = '{{ params.text }}' }\ntypes.show = { side_effect = 'action', completion = 'handed_off' }");
        let (sign, link) =
            (MqttClient::listen(&broker, "sign", "sign").await, Arc::new(Bottleneck::default()));
        let mut gateway =
            gateway(&stock, &format!("mqtt://{}", link.clone().open(broker.address())), "--config sign.toml")
                .await;
        stock.wait_for_worker("gateway", &["sign"]).await;
        if !killed {
            stock.adjust("sign", r#"ack_timeout = "4s", max_attempts = 20"#).await;
        }

        stock.submit(spec_with("big", "sign", "show", json!({ "text": "x".repeat(10_000) }))).await.unwrap();
        within("the stall", link.stalled.wait()).await;
        if killed {
            gateway.respawn();
        } else {
            gateway.wait_for_line("No connection to the broker").await;
        }
        ends(stock.wait_for("big", State::Unknown).await, IN_DOUBT);
        link.released.set(()).unwrap();
        within("the link to drain", link.drained.wait()).await;
        assert_eq!(sign.received().await.len(), 0, "killed: {killed}");
    }
}

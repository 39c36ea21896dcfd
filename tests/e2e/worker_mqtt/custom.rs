//! Devices that a user's own file describes.

use pb::{Presence, State};

use super::*;

const SIGN: &str = r#"
devices = ["sign"]
types."sign.wake" = { side_effect = "desired_state", completion = "handed_off" }
types."sign.show" = { side_effect = "action" }
types."sign.dim" = { side_effect = "desired_state" }

[commands."sign.wake"]
topic = "{{ name }}/in/wake"

[commands."sign.show"]
topic = "{{ name }}/in/{{ params.line }}"
json = { id = "{{ request }}", text = "{{ params.text | default(none) }}" }
confirm = "reply"

[commands."sign.dim"]
topic = "{{ name }}/in/dim"
json = "{{ params }}"
confirm = "state"

[reply]
topic = "+/done"
to = "{{ json.id }}"

[listen.status]
topic = "{{ name }}/status"
online = true
asleep = "{{ json.asleep }}"
state = "{{ json.state }}"
"#;

async fn sign(broker: &Mosquitto) -> MqttClient {
    let answer = |topic: &str, payload: &str| match topic {
        "sign/in/wake" => Vec::new(),
        "sign/in/dim" => vec![("sign/status".into(), format!(r#"{{"state":{payload}}}"#))],
        _ => vec![("sign/done".into(), payload.into())],
    };
    MqttClient::connect(broker, "sign", "sign/in/#", None, answer).await
}

async fn start() -> (Stock, Mosquitto, MqttClient, Process) {
    let (stock, broker) = (Stock::start(&["sign"]).await, Mosquitto::start().await);
    stock.write("sign.toml", format!("\u{feff}{}", SIGN.replace('\n', "\r\n")));
    let sign = sign(&broker).await;
    sign.retain("sign/status", json!({ "state": { "level": 5 } })).await;
    let gateway = gateway(&stock, &broker.url(), "--config sign.toml").await;
    stock.wait_for_presence("sign", Presence::Online).await;
    (stock, broker, sign, gateway)
}

#[tokio::test]
async fn ten_waiting_commands_cause_one_wake_and_then_go_once_each() {
    let (stock, _broker, sign, _gateway) = start().await;
    stock.apply("devices.sign.wake = 'sign.wake'").await;
    sign.publish("sign/status", json!({ "asleep": true, "state": { "level": 0 } })).await;
    stock.wait_for_state("sign", "level", json!(0), false).await;

    stock
        .submit_all(
            (0..10)
                .map(|line| spec_with(&format!("show-{line}"), "sign", "sign.show", json!({ "line": line }))),
        )
        .await;
    sign.wait_for_message(1).await;
    assert_eq!(sign.received().await, ["sign/in/wake "]);
    sign.publish("sign/status", json!({ "asleep": false })).await;
    ends(stock.wait_for("show-9", State::Succeeded).await, CONFIRMED);
    let topics: Vec<_> =
        sign.received().await.iter().map(|it| it.split(['/', ' ']).nth(2).unwrap().to_owned()).collect();
    assert_eq!(topics, ["wake", "0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]);
}

#[tokio::test]
async fn retained_state_skips_nothing_nor_does_the_same_level_with_another_fade() {
    let (stock, _broker, sign, _gateway) = start().await;
    stock.wait_for_state("sign", "level", json!(5), true).await;
    for params in [json!({ "level": 5 }), json!({ "level": 5, "fade": 2 })] {
        ends(stock.send("sign", "sign.dim", params).await, CONFIRMED);
    }
    assert_eq!(sign.received().await, [r#"sign/in/dim {"level":5}"#, r#"sign/in/dim {"fade":2,"level":5}"#]);
}

#[tokio::test]
async fn params_that_do_not_fit_the_template_send_nothing() {
    let (stock, _broker, sign, _gateway) = start().await;
    for params in [
        json!({ "line": "1/../wake" }),
        json!({ "line": "#" }),
        json!({ "line": "a\u{1}" }),
        json!({}),
        json!({ "line": 1, "colour": "red" }),
    ] {
        ends(stock.send("sign", "sign.show", params).await, REJECTED);
    }
    assert_eq!(sign.received().await, [""; 0]);
}

#[tokio::test]
async fn mqtt_5_firmware_gets_a_response_topic_an_expiry_and_the_trace() {
    let (stock, broker) = (Stock::start(&["valve"]).await, Mosquitto::start().await);
    let config = "devices = ['valve']\nreply = { topic = 'answers', to = '{{ correlation }}' }\ntypes.open.side_effect = 'action'\n\
                  commands.open = { topic = '{{ name }}', response_topic = 'answers', confirm = 'reply' }";
    stock.write("valve.toml", config);
    let _gateway = gateway(&stock, &broker.url(), "--config valve.toml").await;
    stock.wait_for_worker("gateway", &["valve"]).await;

    use rumqttc_v5 as v5;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let mut socket = tokio::net::TcpStream::connect(broker.address()).await.unwrap();
    let (mut input, mut output) = (bytes::BytesMut::new(), bytes::BytesMut::new());
    let connect =
        v5::Connect { keep_alive: 0, client_id: "valve".into(), clean_start: true, properties: None };
    v5::Packet::Connect(connect, None, v5::ConnectAuth::None).write(&mut output, None).unwrap();
    v5::Subscribe {
        pkid: 1,
        ..v5::Subscribe::new(v5::SubscribeFilter::new("valve", v5::QoS::AtLeastOnce), None)
    }
    .write(&mut output)
    .unwrap();
    socket.write_all_buf(&mut output).await.unwrap();
    let command = loop {
        match v5::Packet::read(&mut input, None) {
            Ok(v5::Packet::SubAck(_)) => drop(stock.submit(spec("open-1", "valve", "open")).await.unwrap()),
            Ok(v5::Packet::Publish(command)) => break command,
            Ok(_) => {}
            Err(_) => assert_ne!(within("a packet", socket.read_buf(&mut input)).await.unwrap(), 0),
        }
    };
    let properties = command.properties.unwrap();
    assert!(
        command.qos == v5::QoS::AtMostOnce && properties.message_expiry_interval.is_some_and(|it| it < 300)
    );
    assert!(properties.user_properties.contains(&("command_id".into(), "open-1".into())));
    assert!(properties.user_properties.iter().any(|(key, _)| key == "traceparent"));
    let answer =
        v5::PublishProperties { correlation_data: properties.correlation_data, ..Default::default() };
    v5::Publish::new(properties.response_topic.unwrap(), v5::QoS::AtMostOnce, "", Some(answer))
        .write(&mut output)
        .unwrap();
    socket.write_all_buf(&mut output).await.unwrap();
    ends(stock.wait_for("open-1", State::Succeeded).await, CONFIRMED);
}

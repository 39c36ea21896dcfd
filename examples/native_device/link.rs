//! The device's connection to the broker.

use std::time::Duration;

use embedded_storage::nor_flash::NorFlash;
use rumqttc_v4::{AsyncClient, Broker, Event, LastWill, MqttOptions, Packet, PublishOptions, QoS};
use tokio::{sync::mpsc, time::sleep};

use super::{
    Fallible,
    firmware::{Firmware, MAX_BYTES},
};

const QUEUE: usize = 256;

pub async fn serve<F>(broker: &str, id: &str, mut firmware: Firmware<F>) -> Fallible
where
    F: NorFlash<Error: Send + Sync + 'static>,
{
    let url = url::Url::parse(broker)?;
    let host =
        url.host_str().filter(|_| url.scheme() == "mqtt").ok_or("Write the broker as mqtt://HOST:PORT")?;
    let [up, down, status] = ["up", "down", "status"].map(|end| format!("actonce/{id}/{end}"));
    let mut options = MqttOptions::new(format!("native-{id}"), Broker::tcp(host, url.port().unwrap_or(1883)));
    options.set_keep_alive(10).set_last_will(LastWill::new(&status, "offline", QoS::AtLeastOnce, true));
    let (client, mut connection) = AsyncClient::builder(options).capacity(QUEUE).build();
    connection.network_options.set_tcp_nodelay(true);

    let (heard, mut packets) = mpsc::channel(QUEUE);
    let polling = async {
        loop {
            match connection.poll().await {
                Ok(Event::Incoming(packet)) => heard.send(packet).await?,
                Ok(_) => {}
                Err(_) => sleep(Duration::from_millis(200)).await,
            }
        }
    };
    let serving = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(20));
        loop {
            // A full queue drops a message, which the protocol allows for.
            tokio::select! {
                _ = ticks.tick() => firmware.tick()?,
                Some(packet) = packets.recv() => match packet {
                    Packet::ConnAck(_) => client.subscribe(&down, QoS::AtMostOnce).await?,
                    Packet::SubAck(_) => {
                        let _ = client.try_publish(&status, "online", PublishOptions::new(QoS::AtMostOnce).retained());
                        firmware.greet()?;
                    }
                    Packet::Publish(message) if message.payload.len() <= MAX_BYTES => firmware.hear(&message.payload)?,
                    _ => {}
                },
            }
            for message in firmware.outbox.drain(..) {
                let _ = client.try_publish(&up, message.to_string(), PublishOptions::new(QoS::AtMostOnce));
            }
        }
    };
    tokio::select! {
        ended = polling => ended,
        ended = serving => ended,
    }
}

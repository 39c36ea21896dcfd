//! A real broker, and clients of it that stand in for devices.

use std::{
    fs,
    net::SocketAddr,
    ops::{Deref, DerefMut},
    sync::Mutex,
};

use bytes::BytesMut;
use rumqttc_v4::{Connect, LastWill, Packet, Publish, QoS, Subscribe, mqttbytes::Error};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::{mpsc, watch},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Port, Process, program, scratch, within};

/// It is also a [`Process`]. It saves nothing across a restart.
pub struct Mosquitto {
    process: Process,
    port: Port,
    _folder: TempDir,
}

impl Mosquitto {
    pub async fn start() -> Self {
        Self::start_with("allow_anonymous true").await
    }

    /// `settings` follow the listener's line.
    pub async fn start_with(settings: &str) -> Self {
        let (folder, port) = (scratch(), Port::reserve());
        // `user` matters only to root, who would otherwise lose access to the scratch folder.
        let config = format!(
            "user root\nmax_queued_messages 0\nlistener {} 127.0.0.1\n{settings}\n",
            port.address.port()
        );
        fs::write(folder.path().join("mosquitto.conf"), config).unwrap();
        let mut command = program("mosquitto", &["-c", "mosquitto.conf"]);
        command.current_dir(&folder);
        let mut broker = Self { process: Process::spawn(command), port, _folder: folder };
        broker.wait_for_line(" running").await;
        broker
    }

    pub async fn restart(&mut self) {
        self.respawn();
        self.wait_for_line(" running").await;
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    pub fn url(&self) -> String {
        format!("mqtt://{}", self.address())
    }
}

impl Deref for Mosquitto {
    type Target = Process;
    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Mosquitto {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// A 3.1.1 client with a persistent session at QoS 1, for which a broker queues all that it may.
pub struct MqttClient {
    outbox: mpsc::UnboundedSender<Packet>,
    heard: watch::Receiver<Heard>,
    pings: Mutex<usize>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Heard {
    messages: Vec<(String, String)>,
    pongs: usize,
}

impl MqttClient {
    /// `answer` gives the topics and payloads to publish for each message. The will is retained.
    pub async fn connect(
        broker: &Mosquitto,
        id: &str,
        filter: &str,
        will: Option<(&str, &str)>,
        mut answer: impl FnMut(&str, &str) -> Vec<(String, String)> + Send + 'static,
    ) -> Self {
        let mut socket = TcpStream::connect(broker.address()).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let ((outbox, mut waiting), (tell, heard)) =
            (mpsc::unbounded_channel(), watch::channel(Heard::default()));
        let last_will = will.map(|(topic, payload)| LastWill::new(topic, payload, QoS::AtMostOnce, true));
        outbox
            .send(Packet::Connect(Connect {
                keep_alive: 0,
                clean_session: false,
                last_will,
                ..Connect::new(id)
            }))
            .unwrap();
        outbox
            .send(Packet::Subscribe(Subscribe { pkid: 1, ..Subscribe::new(filter, QoS::AtLeastOnce) }))
            .unwrap();
        let task = tokio::spawn(async move {
            let (mut input, mut output) = (BytesMut::new(), BytesMut::new());
            while socket.write_all_buf(&mut output).await.is_ok() {
                input.reserve(64 * 1024);
                tokio::select! {
                    Some(packet) = waiting.recv() => {
                        packet.write(&mut output, usize::MAX).unwrap();
                    }
                    read = socket.read_buf(&mut input) => if read.unwrap_or(0) == 0 { break },
                }
                loop {
                    match Packet::read(&mut input, usize::MAX) {
                        Ok(Packet::Publish(message)) => {
                            let [topic, text] = [message.topic, message.payload]
                                .map(|it| String::from_utf8_lossy(&it).into_owned());
                            for (topic, payload) in answer(&topic, &text) {
                                Publish::new(topic, QoS::AtMostOnce, payload).write(&mut output).unwrap();
                            }
                            tell.send_modify(|heard| heard.messages.push((topic, text)));
                        }
                        Ok(Packet::PingResp) => tell.send_modify(|heard| heard.pongs += 1),
                        Err(Error::InsufficientBytes(_)) => break,
                        other => drop(other.unwrap()),
                    }
                }
            }
        });
        let client = Self { outbox, heard, pings: Mutex::new(0), _task: AbortOnDropHandle::new(task) };
        client.catch_up().await;
        client
    }

    /// One that never answers.
    pub async fn listen(broker: &Mosquitto, id: &str, filter: &str) -> Self {
        Self::connect(broker, id, filter, None, |_, _| Vec::new()).await
    }

    pub async fn publish(&self, topic: &str, payload: impl ToString) {
        self.send(topic, payload, false);
        self.catch_up().await;
    }

    pub async fn retain(&self, topic: &str, payload: impl ToString) {
        self.send(topic, payload, true);
        self.catch_up().await;
    }

    /// Does not wait.
    pub fn send(&self, topic: &str, payload: impl ToString, retain: bool) {
        let message = Publish { retain, ..Publish::new(topic, QoS::AtMostOnce, payload.to_string()) };
        self.outbox.send(Packet::Publish(message)).unwrap();
    }

    /// Waits until the broker has read all that we sent, and we all that it had for us.
    pub async fn catch_up(&self) {
        let pings = {
            let mut pings = self.pings.lock().unwrap();
            *pings += 1;
            *pings
        };
        self.outbox.send(Packet::PingReq).unwrap();
        within("the broker's pong", self.heard.clone().wait_for(|heard| heard.pongs >= pings)).await.unwrap();
    }

    /// Each topic and payload so far, with a space between.
    pub async fn received(&self) -> Vec<String> {
        self.catch_up().await;
        self.heard.borrow().messages.iter().map(|(topic, payload)| format!("{topic} {payload}")).collect()
    }

    /// The payload of the message with this number, from 1.
    pub async fn wait_for_message(&self, number: usize) -> String {
        let mut heard = self.heard.clone();
        let heard =
            within("a message", heard.wait_for(|heard| heard.messages.len() >= number)).await.unwrap();
        heard.messages[number - 1].1.clone()
    }
}

//! The few packets that we use, in both versions of the protocol.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use rumqttc_v4 as v3;
use rumqttc_v5 as v5;
use tokio::time::Instant;

use super::{Message, Publication, Version, settings::Target};

/// Zigbee2MQTT's list of devices takes a few megabytes in a large network.
const LARGEST_INCOMING: usize = 16 * 1024 * 1024;
/// Long, since we send nothing while a large replay of retained messages comes in. Our own pings find a
/// dead link much sooner.
const KEEP_ALIVE_SECONDS: u16 = 300;
/// The most that some hosted brokers take in one packet.
pub(super) const FILTERS_PER_PACKET: usize = 8;

pub(super) enum Incoming {
    Accepted,
    Denied { reason: String, lasting: bool },
    WrongVersion,
    Message(Message),
    Subscribed { id: u16, granted: Vec<bool> },
    Pong,
    Dismissed(String),
    Other,
}

pub(super) struct Codec {
    pub version: Version,
    pub input: BytesMut,
    pub output: BytesMut,
    largest_outgoing: Option<u32>,
    /// What is left of a packet that is too large to keep.
    skipping: usize,
}

type Written = Result<(), String>;

impl Codec {
    pub fn new(version: Version) -> Self {
        Self { version, input: BytesMut::new(), output: BytesMut::new(), largest_outgoing: None, skipping: 0 }
    }

    /// Leaves nothing of a packet that cannot be written whole.
    fn write(&mut self, old: impl FnOnce() -> v3::Packet, new: impl FnOnce() -> v5::Packet) -> Written {
        let before = self.output.len();
        let written = match self.version {
            Version::V3 => old().write(&mut self.output, usize::MAX).map_err(|error| error.to_string()),
            Version::V5 => {
                new().write(&mut self.output, self.largest_outgoing).map_err(|error| error.to_string())
            }
        };
        written.map(drop).inspect_err(|_| self.output.truncate(before))
    }

    pub fn connect(&mut self, target: &Target) -> Written {
        macro_rules! login {
            ($version:ident) => {
                match target.login.clone() {
                    None => $version::ConnectAuth::None,
                    Some((username, None)) => $version::ConnectAuth::Username { username },
                    Some((username, Some(password))) => {
                        $version::ConnectAuth::UsernamePassword { username, password: password.into() }
                    }
                }
            };
        }
        let (keep_alive, id) = (KEEP_ALIVE_SECONDS, || target.client_id.clone());
        self.write(
            || {
                let auth = login!(v3);
                v3::Packet::Connect(v3::Connect {
                    keep_alive,
                    client_id: id(),
                    clean_session: true,
                    last_will: None,
                    auth,
                })
            },
            || {
                let connect =
                    v5::Connect { keep_alive, client_id: id(), clean_start: true, properties: None };
                v5::Packet::Connect(connect, None, login!(v5))
            },
        )
    }

    pub fn subscribe(&mut self, pkid: u16, filters: &[String]) -> Written {
        self.write(
            || {
                let filters =
                    filters.iter().map(|it| v3::SubscribeFilter::new(it.clone(), v3::QoS::AtMostOnce));
                v3::Packet::Subscribe(v3::Subscribe { pkid, filters: filters.collect() })
            },
            || {
                let filters = filters.iter().map(|it| v5::SubscribeFilter::new(it, v5::QoS::AtMostOnce));
                v5::Packet::Subscribe(v5::Subscribe { pkid, filters: filters.collect(), properties: None })
            },
        )
    }

    pub fn unsubscribe(&mut self, pkid: u16, filters: &[String]) -> Written {
        self.write(
            || v3::Packet::Unsubscribe(v3::Unsubscribe { pkid, topics: filters.into() }),
            || v5::Packet::Unsubscribe(v5::Unsubscribe { pkid, filters: filters.into(), properties: None }),
        )
    }

    pub fn ping(&mut self) -> Written {
        self.write(|| v3::Packet::PingReq, || v5::Packet::PingReq)
    }

    pub fn publish(&mut self, publication: Publication, left: Duration) -> Written {
        let Publication { topic, payload, response_topic, correlation, user_properties } = publication;
        // A broker answers a bad topic by closing the connection, which would fail the whole batch.
        if !is_topic(&topic) || response_topic.as_deref().is_some_and(|it| !is_topic(it)) {
            return Err("its topic is empty, is too long, or has a wildcard or a control character".into());
        }
        // Brokers count whole seconds and may round up, and some take zero for "never".
        let expiry = u32::try_from(left.as_secs()).unwrap_or(u32::MAX).saturating_sub(1).max(1);
        let properties = v5::PublishProperties {
            message_expiry_interval: Some(expiry),
            response_topic,
            correlation_data: correlation,
            user_properties,
            ..Default::default()
        };
        self.write(
            || v3::Packet::Publish(v3::Publish::from_bytes(&topic, v3::QoS::AtMostOnce, payload.clone())),
            || {
                v5::Packet::Publish(v5::Publish::new(
                    &topic,
                    v5::QoS::AtMostOnce,
                    payload.clone(),
                    Some(properties),
                ))
            },
        )
    }

    /// The next whole packet of the input.
    pub fn read(&mut self, heard: Instant) -> Result<Option<Incoming>, String> {
        let skipped = self.skipping.min(self.input.len());
        self.input.advance(skipped);
        self.skipping -= skipped;
        let Some(length) = packet_length(&self.input)? else { return Ok(None) };
        if length > LARGEST_INCOMING {
            // If it is retained, hanging up would only bring it back.
            tracing::warn!("A message of {length} bytes was skipped. The limit is {LARGEST_INCOMING}.");
            self.skipping = length;
            return Ok(Some(Incoming::Other));
        }
        if self.input.len() < length {
            return Ok(None);
        }
        // A broker refuses a version in the format of its own.
        if matches!(self.input[..length], [0x20, _, _, 0x01 | 0x84, ..]) {
            return Ok(Some(Incoming::WrongVersion));
        }
        match self.version {
            Version::V3 => self.read_v3(heard).map_err(|error| error.to_string()),
            Version::V5 => self.read_v5(heard).map_err(|error| error.to_string()),
        }
        .map(Some)
    }

    fn read_v3(&mut self, heard: Instant) -> Result<Incoming, v3::mqttbytes::Error> {
        use v3::{ConnectReturnCode as Code, Packet};
        Ok(match Packet::read(&mut self.input, usize::MAX)? {
            Packet::ConnAck(ack) if ack.code == Code::Success => Incoming::Accepted,
            Packet::ConnAck(ack) => Incoming::Denied {
                reason: format!("{:?}", ack.code),
                lasting: ack.code != Code::ServiceUnavailable,
            },
            Packet::Publish(it) => message(&it.topic, it.payload, it.retain, None, heard),
            Packet::SubAck(ack) => {
                let granted =
                    ack.return_codes.iter().map(|it| matches!(it, v3::SubscribeReasonCode::Success(_)));
                Incoming::Subscribed { id: ack.pkid, granted: granted.collect() }
            }
            Packet::PingResp => Incoming::Pong,
            _ => Incoming::Other,
        })
    }

    fn read_v5(&mut self, heard: Instant) -> Result<Incoming, v5::mqttbytes::Error> {
        use v5::{ConnectReturnCode as Code, Packet};
        Ok(match Packet::read(&mut self.input, None)? {
            Packet::ConnAck(ack) if ack.code == Code::Success => {
                self.largest_outgoing = ack.properties.and_then(|it| it.max_packet_size);
                Incoming::Accepted
            }
            Packet::ConnAck(ack) => Incoming::Denied {
                reason: format!("{:?}", ack.code),
                lasting: matches!(
                    ack.code,
                    Code::BadUserNamePassword
                        | Code::NotAuthorized
                        | Code::Banned
                        | Code::ClientIdentifierNotValid
                ),
            },
            Packet::Publish(it) => message(
                &it.topic,
                it.payload,
                it.retain,
                it.properties.and_then(|it| it.correlation_data),
                heard,
            ),
            Packet::SubAck(ack) => {
                let granted =
                    ack.return_codes.iter().map(|it| matches!(it, v5::SubscribeReasonCode::Success(_)));
                Incoming::Subscribed { id: ack.pkid, granted: granted.collect() }
            }
            Packet::PingResp => Incoming::Pong,
            Packet::Disconnect(notice) => Incoming::Dismissed(format!("{:?}", notice.reason_code)),
            _ => Incoming::Other,
        })
    }
}

/// Whether it can be published to. Besides wildcards, the protocol lets a broker refuse some characters.
pub fn is_topic(text: &str) -> bool {
    let is_barred = |it: char| {
        matches!(it, '+' | '#' | '\u{FDD0}'..='\u{FDEF}')
            || it.is_control()
            || u32::from(it) & 0xFFFE == 0xFFFE
    };
    // Mosquitto takes no more levels than this.
    (1..=usize::from(u16::MAX)).contains(&text.len())
        && !text.contains(is_barred)
        && text.split('/').count() <= 200
}

fn message(
    topic: &[u8],
    payload: Bytes,
    retained: bool,
    correlation: Option<Bytes>,
    heard: Instant,
) -> Incoming {
    let topic = String::from_utf8_lossy(topic).into_owned();
    Incoming::Message(Message { topic, payload, retained, correlation, heard })
}

/// With its header, once that has arrived.
fn packet_length(input: &[u8]) -> Result<Option<usize>, String> {
    let mut body = 0;
    for (index, byte) in input.iter().skip(1).take(4).enumerate() {
        body |= usize::from(byte & 0x7F) << (7 * index);
        if byte & 0x80 == 0 {
            return Ok(Some(index + 2 + body));
        }
    }
    if input.len() > 4 { Err("a packet's length is malformed".into()) } else { Ok(None) }
}

//! Commands and devices as they are stored.

use std::{borrow::Cow, fmt::Display, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

use super::first_status::FirstStatus;
use crate::{
    engine::{StoreError, StoreResult},
    model::{
        Claim, Command, CommandId, CorrelationId, Device, DeviceId, Fingerprint, IntentKey, Job, Number,
        Policy, Position, Spec, Status, Terms, Timestamp, TraceContext, TypeName, json,
    },
};

/// The first byte of each packed column.
const FORMAT: u8 = 1;
/// In its place, for a status that is stored as a [`FirstStatus`].
const FIRST_STATUS: u8 = 2;

/// The `terms` column: what is fixed about a command and has no column of its own.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Fixed<'a> {
    expire_time: Timestamp,
    revision: u32,
    policy: Cow<'a, Policy>,
    sensitive_params: Cow<'a, [String]>,
    /// As JSON.
    requires: Option<String>,
    #[serde(borrow)]
    traceparent: Traceparent<'a>,
    tracestate: &'a str,
    version: i64,
    priority: i32,
    start_time: Option<Timestamp>,
}

/// Every command has one, and in hex it would be half of this column.
#[derive(PartialEq, Serialize, Deserialize)]
enum Traceparent<'a> {
    Usual { trace: u128, span: u64, flags: u8 },
    Other(&'a str),
}

impl<'a> Traceparent<'a> {
    fn of(text: &'a str) -> Self {
        let usual = || {
            let is_usual = |(place, byte)| match place {
                0 | 1 => byte == b'0',
                2 | 35 | 52 => byte == b'-',
                _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
            };
            let text =
                Some(text).filter(|text| text.len() == 55 && text.bytes().enumerate().all(is_usual))?;
            Some(Self::Usual {
                trace: u128::from_str_radix(&text[3..35], 16).ok()?,
                span: u64::from_str_radix(&text[36..52], 16).ok()?,
                flags: u8::from_str_radix(&text[53..], 16).ok()?,
            })
        };
        usual().unwrap_or(Self::Other(text))
    }

    fn text(&self) -> String {
        match self {
            Self::Usual { trace, span, flags } => format!("00-{trace:032x}-{span:016x}-{flags:02x}"),
            Self::Other(text) => (*text).to_owned(),
        }
    }
}

/// Packed, since as JSON these would be half of a command's size on disk.
pub fn pack(value: &impl Serialize) -> Vec<u8> {
    pack_as(FORMAT, value)
}

pub fn pack_first_status(command: &Command) -> Vec<u8> {
    FirstStatus::of(command).map_or_else(|| pack(&command.status), |first| pack_as(FIRST_STATUS, &first))
}

fn pack_as(format: u8, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(160);
    bytes.push(format);
    // Neither our types nor a `Vec` can fail here.
    postcard::to_extend(value, bytes).unwrap_or_default()
}

fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> StoreResult<T> {
    match bytes {
        [FORMAT, packed @ ..] => postcard::from_bytes(packed).map_err(unreadable::<T>),
        _ => Err(unreadable::<T>("it is in a newer format")),
    }
}

fn unpack_status(bytes: &[u8], create_time: Timestamp) -> StoreResult<Status> {
    let [FIRST_STATUS, packed @ ..] = bytes else { return unpack(bytes) };
    Ok(postcard::from_bytes::<FirstStatus>(packed).map_err(unreadable::<Status>)?.status(create_time))
}

fn unreadable<T>(cause: impl Display) -> StoreError {
    StoreError::Unavailable(format!("a stored {} cannot be read: {cause}", std::any::type_name::<T>()))
}

impl<'a> Fixed<'a> {
    pub fn of(Command { spec, terms, .. }: &'a Command) -> Self {
        Self {
            expire_time: terms.expire_time,
            revision: terms.revision,
            policy: Cow::Borrowed(&terms.policy),
            sensitive_params: Cow::Borrowed(&terms.sensitive_params),
            requires: (!terms.requires.is_empty()).then(|| json::to_text(&terms.requires)),
            traceparent: Traceparent::of(&spec.trace.traceparent),
            tracestate: &spec.trace.tracestate,
            version: spec.version,
            priority: spec.priority,
            start_time: spec.start_time,
        }
    }
}

pub fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> StoreResult<T> {
    serde_json::from_str(text).map_err(unreadable::<T>)
}

pub fn device(text: &str) -> StoreResult<Device> {
    let (labels, wake, servings, memory) = parse(text)?;
    Ok(Device { labels, wake, servings, memory })
}

/// From a row with the command columns of `actonce.reading`.
pub fn claim(row: &Row) -> StoreResult<Claim> {
    let text = |column| row.get::<_, Option<&str>>(column);
    let name = |column| text(column).unwrap_or_default();
    let fingerprint =
        |column| row.get::<_, Option<&[u8]>>(column).and_then(|bytes| bytes.try_into().ok()).map(Fingerprint);

    let fixed: Fixed = unpack(row.get("terms"))?;
    let spec = Spec {
        id: CommandId::trusted(name("command_id")),
        device: DeviceId::trusted(name("device_id")),
        type_name: TypeName::trusted(name("type")),
        params: text("params").map(parse).transpose()?.unwrap_or_default(),
        payload: row.get::<_, Option<&[u8]>>("payload").map(Bytes::copy_from_slice).unwrap_or_default(),
        intent_key: text("intent_key").map(IntentKey::trusted),
        version: fixed.version,
        priority: fixed.priority,
        start_time: fixed.start_time,
        correlation_id: CorrelationId::trusted(name("correlation_id")),
        labels: text("labels").map(parse).transpose()?.unwrap_or_default(),
        trace: TraceContext {
            traceparent: fixed.traceparent.text(),
            tracestate: fixed.tracestate.to_owned(),
        },
    };
    let terms = Terms {
        fingerprint: fingerprint("fingerprint").unwrap_or_default(),
        create_time: row.get("create_time"),
        intent_round: row.get::<_, Option<i32>>("intent_round").unwrap_or_default(),
        expire_time: fixed.expire_time,
        revision: fixed.revision,
        policy: fixed.policy.into_owned(),
        sensitive_params: fixed.sensitive_params.into_owned(),
        requires: fixed.requires.as_deref().map(parse).transpose()?.unwrap_or_default(),
    };
    let mut status = unpack_status(row.get("status"), terms.create_time)?;
    status.result = text("result").map(parse).transpose()?;
    status.positions = row.get::<_, Vec<i64>>("positions").into_iter().map(Position).collect();

    Ok(Claim {
        fingerprint: fingerprint("claim").unwrap_or(terms.fingerprint),
        job: name("shelf").parse().ok().map(|shelf| Job { shelf, due: row.get("due") }),
        command: Command {
            number: Number(row.get("number")),
            spec: Arc::new(spec),
            terms: Arc::new(terms),
            status,
            abridged: row.get("abridged"),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Attempt, Cause, Effect, Epoch, Fence, JournalId, SideEffect, State, WorkerId};

    #[test]
    fn a_first_status_comes_back_whole_and_is_short_when_it_is_the_usual_one() {
        let (time, uuid) = (Timestamp(1_800_000_000_000_000), "67e55044-10b1-426f-9247-bb680e5fe0c8");
        let terms = Arc::new(Terms {
            fingerprint: Fingerprint::default(),
            create_time: time,
            expire_time: time,
            revision: 1,
            policy: Policy::defaults(SideEffect::Action),
            sensitive_params: Vec::new(),
            requires: Default::default(),
            intent_round: 0,
        });
        for (journal, fence, related, is_short) in [
            (uuid, time.0 + 7, None, true),
            (&uuid.to_uppercase(), time.0, None, false),
            ("journal", time.0, None, false),
            (uuid, time.0 - 1, None, false),
            (uuid, time.0, Some(CommandId::trusted("original")), false),
        ] {
            let attempt =
                Attempt::new(Fence(fence as u64), WorkerId::trusted("w"), JournalId::trusted(journal), time);
            let created = Status::created(Cause::server("DISPATCHED"), time, Epoch(time.0));
            let (state, effect, attempts) = (State::Dispatched, Effect::Possible, vec![attempt]);
            let status = Status { state, effect, step: 2, attempts, related, ..created };
            let command = Command {
                number: Number(1),
                spec: Arc::default(),
                terms: terms.clone(),
                status,
                abridged: false,
            };
            let packed = pack_first_status(&command);
            assert_eq!(
                (unpack_status(&packed, time).unwrap(), packed.len() < 40),
                (command.status, is_short)
            );
        }
    }

    #[test]
    fn any_traceparent_comes_back_as_it_was_given() {
        let usual = "00-000000000000000000000000000000a1-00000000000000b2-01";
        for text in [
            usual,
            "",
            &usual.to_uppercase(),
            &usual.replacen("00-0", "00-+", 1),
            &format!("01{}", &usual[2..]),
        ] {
            let packed = pack(&Traceparent::of(text));
            assert_eq!(unpack::<Traceparent>(&packed).unwrap().text(), text);
            assert_eq!(packed.len() < text.len(), text == usual);
        }
    }
}

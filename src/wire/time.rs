//! Protobuf timestamps and durations.

use std::time::Duration;

use crate::model::{Refusal, Timestamp, limits};

impl From<Timestamp> for prost_types::Timestamp {
    fn from(time: Timestamp) -> Self {
        Self { seconds: time.0.div_euclid(1_000_000), nanos: time.0.rem_euclid(1_000_000) as i32 * 1000 }
    }
}

/// `None` unless it lies between 1970 and the year 9999.
pub fn timestamp(time: prost_types::Timestamp) -> Option<Timestamp> {
    let micros = time.seconds.checked_mul(1_000_000)?.checked_add(i64::from(time.nanos / 1000))?;
    ((0..1_000_000_000).contains(&time.nanos) && (0..Timestamp::NEVER.0).contains(&micros))
        .then_some(Timestamp(micros))
}

pub fn timestamp_field(
    field: &str,
    time: Option<prost_types::Timestamp>,
) -> Result<Option<Timestamp>, Refusal> {
    let refuse = || {
        Refusal::invalid("MALFORMED_FIELD", format!("{field} must lie between 1970 and 9998. Correct it."))
    };
    time.map(|time| timestamp(time).ok_or_else(refuse)).transpose()
}

pub fn duration_to_wire(duration: Duration) -> prost_types::Duration {
    let duration = duration.min(limits::DURATION);
    prost_types::Duration { seconds: duration.as_secs() as i64, nanos: duration.subsec_nanos() as i32 }
}

/// `None` if it is negative or malformed.
pub fn duration(duration: prost_types::Duration) -> Option<Duration> {
    let nanos = u32::try_from(duration.nanos).ok().filter(|nanos| *nanos < 1_000_000_000)?;
    Some(Duration::new(duration.seconds.try_into().ok()?, nanos))
}

pub fn duration_field(
    field: &str,
    given: Option<prost_types::Duration>,
    limit: Duration,
) -> Result<Option<Duration>, Refusal> {
    let refuse = || {
        let limit = crate::model::format_duration(limit);
        Refusal::invalid(
            "DURATION_OUT_OF_RANGE",
            format!("{field} must lie between 0 and {limit}. Correct it."),
        )
    };
    given.map(|given| duration(given).filter(|read| *read <= limit).ok_or_else(refuse)).transpose()
}

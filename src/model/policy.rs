//! How a command type is sent, retried and confirmed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Lane, words};

words! {
    pub enum SideEffect {
        /// A query.
        None,
        DesiredState,
        Action,
        Irreversible,
    }
}

words! {
    /// In order from the loosest to the strictest.
    pub enum Retry {
        Safe,
        QueryFirst,
        Never,
    }
}

words! {
    /// What success takes.
    pub enum Completion {
        Reply,
        Observed,
        HandedOff,
    }
}

words! {
    pub enum WhenBusy {
        Queue,
        Reject,
    }
}

words! {
    pub enum OnUnknown {
        Continue,
        Hold,
    }
}

impl SideEffect {
    /// The default `retry`, which is also the loosest that a type may have.
    pub fn loosest_retry(self) -> Retry {
        match self {
            Self::None | Self::DesiredState => Retry::Safe,
            Self::Action => Retry::QueryFirst,
            Self::Irreversible => Retry::Never,
        }
    }
}

/// Every command carries a copy, so it runs to its end under the policy that it was created with.
/// That copy is packed, so the order of these fields is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub side_effect: SideEffect,
    pub retry: Retry,
    pub completion: Completion,
    pub lane: Lane,
    pub when_busy: WhenBusy,
    pub on_unknown: OnUnknown,
    pub require_online: bool,
    pub max_attempts: u32,
    pub dispatch_timeout: Duration,
    pub ack_timeout: Duration,
    pub execution_timeout: Duration,
    pub heartbeat_timeout: Option<Duration>,
    pub state_max_age: Duration,
    pub dedup_retention: Duration,
}

impl Policy {
    pub fn defaults(side_effect: SideEffect) -> Self {
        let irreversible = side_effect == SideEffect::Irreversible;
        let desired_state = side_effect == SideEffect::DesiredState;
        Self {
            side_effect,
            retry: side_effect.loosest_retry(),
            completion: if desired_state { Completion::Observed } else { Completion::Reply },
            lane: Lane::trusted("main"),
            when_busy: WhenBusy::Queue,
            on_unknown: if irreversible { OnUnknown::Hold } else { OnUnknown::Continue },
            require_online: false,
            max_attempts: 3,
            dispatch_timeout: Duration::from_secs(30),
            ack_timeout: Duration::from_secs(5),
            execution_timeout: Duration::from_secs(30),
            heartbeat_timeout: None,
            state_max_age: Duration::from_secs(60),
            dedup_retention: Duration::from_secs(30 * 24 * 3600),
        }
    }

    /// The pause after this many attempts: 250 ms, doubling to 32 s.
    pub fn backoff(&self, attempts: u32) -> Duration {
        Duration::from_millis(250) * (1 << attempts.saturating_sub(1).min(7))
    }
}

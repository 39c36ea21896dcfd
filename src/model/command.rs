//! A command: what was asked for, the terms that it runs under, and where it stands.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Actor, CommandId, CorrelationId, DeviceId, IntentKey, Labels, Policy, Reach, SideEffect, Status,
    Timestamp, TraceContext, TypeName,
    json::{self, Object},
};

/// What a caller asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub id: CommandId,
    pub device: DeviceId,
    pub type_name: TypeName,
    pub params: Object,
    pub payload: Bytes,
    pub intent_key: Option<IntentKey>,
    pub version: i64,
    pub priority: i32,
    pub start_time: Option<Timestamp>,
    pub correlation_id: CorrelationId,
    pub labels: Labels,
    pub trace: TraceContext,
}

/// A digest of the fields that make two requests the same command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(pub [u8; 16]);

impl Spec {
    pub fn fingerprint(&self) -> Fingerprint {
        let identity =
            (&self.device, &self.type_name, &self.params, &self.intent_key, self.version, self.start_time);
        // The JSON delimits itself, so no payload can pass for a part of it.
        let digest =
            Sha256::new().chain_update(json::to_text(&identity)).chain_update(&self.payload).finalize();
        Fingerprint(std::array::from_fn(|index| digest[index]))
    }

    pub fn body_bytes(&self) -> usize {
        json::object_size(&self.params) + self.payload.len()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expiration {
    /// The type's dispatch timeout.
    #[default]
    Default,
    At(Timestamp),
    After(Duration),
}

#[derive(Clone, Debug)]
pub struct Submission {
    pub spec: Arc<Spec>,
    pub fingerprint: Fingerprint,
    pub expiration: Expiration,
    pub actor: Actor,
    /// The command that this one makes up for.
    pub compensates: Option<CommandId>,
    /// The limits of the token behind it.
    pub reach: Reach,
}

impl Submission {
    pub fn new(spec: Spec, expiration: Expiration, actor: Actor) -> Self {
        Self {
            fingerprint: spec.fingerprint(),
            spec: Arc::new(spec),
            expiration,
            actor,
            compensates: None,
            reach: Reach::default(),
        }
    }
}

/// What was fixed when the command was created.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub fingerprint: Fingerprint,
    pub create_time: Timestamp,
    pub expire_time: Timestamp,
    pub revision: u32,
    pub policy: Policy,
    pub sensitive_params: Vec<String>,
    pub requires: Object,
    /// How many commands held its intent key before it.
    pub intent_round: i32,
}

/// A command's place in its fleet's order of arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Number(pub i64);

impl Number {
    /// Above every stored number, since a command that is not yet committed arrived after them all.
    const PROVISIONAL: i64 = 1 << 62;

    /// The number that a new command has until its batch commits.
    pub fn provisional(index: usize) -> Self {
        Self(Self::PROVISIONAL + index as i64)
    }

    /// Its index in the batch, if it is provisional.
    pub fn index(self) -> Option<i64> {
        Some(self.0 - Self::PROVISIONAL).filter(|index| *index >= 0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub number: Number,
    pub spec: Arc<Spec>,
    pub terms: Arc<Terms>,
    pub status: Status,
    /// Params, payload and result were left out.
    pub abridged: bool,
}

impl Command {
    pub fn id(&self) -> &CommandId {
        &self.spec.id
    }

    pub fn policy(&self) -> &Policy {
        &self.terms.policy
    }

    pub fn is_desired_state(&self) -> bool {
        self.policy().side_effect == SideEffect::DesiredState
    }

    pub fn has_side_effects(&self) -> bool {
        self.policy().side_effect != SideEffect::None
    }

    /// Whether its start time, if it has one, has come.
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.spec.start_time.is_none_or(|start| start <= now)
    }

    /// An ID that was cancelled before any command had it.
    pub fn was_never_seen(&self) -> bool {
        self.spec.device.is_empty()
    }

    /// When it could first be sent.
    pub fn due_from(&self) -> Timestamp {
        self.spec.start_time.unwrap_or_default().max(self.terms.create_time)
    }

    /// Until when journals keep their records of it, and the server may ask.
    pub fn keep_until(&self) -> Timestamp {
        self.terms.expire_time + self.policy().dedup_retention
    }
}

/// What an ID leads to.
#[derive(Clone, Debug)]
pub struct Claim {
    /// Of the request that claimed the ID, which for a joined ID is not the command's own request.
    pub fingerprint: Fingerprint,
    pub command: Command,
    pub job: Option<Job>,
}

/// A command's row in the job table. It has one for as long as the server has work to do for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job {
    pub shelf: Shelf,
    /// Its next deadline.
    pub due: Timestamp,
}

super::words! {
    /// When a job has to be read to decide about its device.
    pub enum Shelf {
        /// Always.
        Active,
        /// When it nears the head of its lane.
        Waiting,
        /// At its start time.
        Scheduled,
        /// When it is time to ask again about an unknown outcome.
        Dormant,
    }
}

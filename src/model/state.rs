//! The words for where a command stands and what is known about it.

use serde::{Deserialize, Serialize};

/// Declares an enum whose variants are stored, logged and typed as `snake_case` words.
macro_rules! words {
    ($(#[$doc:meta])* pub enum $name:ident $variants:tt) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        $(#[$doc])*
        pub enum $name $variants
    };
}
pub(super) use words;

words! {
    pub enum State {
        Created,
        Dispatched,
        Accepted,
        Executing,
        Reconciling,
        Succeeded,
        Failed,
        Rejected,
        Expired,
        Cancelled,
        Superseded,
        AlreadySatisfied,
        Unknown,
    }
}

impl State {
    /// Whether this is an outcome.
    pub fn is_done(self) -> bool {
        self >= Self::Succeeded
    }

    /// Whether an attempt is out and its deadlines are running.
    pub fn is_out(self) -> bool {
        matches!(self, Self::Dispatched | Self::Accepted | Self::Executing)
    }

    /// Whether the command occupies its lane.
    pub fn is_in_flight(self) -> bool {
        self.is_out() || self == Self::Reconciling
    }

    /// The defined transitions. A ruling may also change one outcome into another.
    pub fn leads_to(self, next: Self) -> bool {
        use State::*;
        match self {
            Created => {
                matches!(next, Dispatched | Expired | Cancelled | Superseded | AlreadySatisfied | Unknown)
            }
            Dispatched | Accepted | Executing => next > self && next != AlreadySatisfied,
            Reconciling => !matches!(next, Created | Reconciling | AlreadySatisfied),
            Unknown => matches!(next, Succeeded | Failed | Rejected | Expired | Cancelled),
            Succeeded | Failed | Rejected | Expired | Cancelled | Superseded | AlreadySatisfied => false,
        }
    }
}

words! {
    /// What is known about the physical world.
    pub enum Effect {
        None,
        Possible,
        Confirmed,
    }
}

words! {
    /// What a statement about a command rests on.
    pub enum Evidence {
        Server,
        Worker,
        ObservedState,
        DeviceReply,
        Operator,
    }
}

words! {
    pub enum Presence {
        Online,
        Offline,
        Unknown,
    }
}

words! {
    /// What a worker says of one attempt.
    pub enum ReportStatus {
        Accepted,
        Executing,
        Succeeded,
        Failed,
        Rejected,
        NotSent,
        Aborted,
        Unknown,
    }
}

words! {
    pub enum Disposition {
        New,
        Duplicate,
        SameIntent,
    }
}

words! {
    pub enum Cancellation {
        Done,
        Requested,
        TooLate,
        NeverSeen,
    }
}

words! {
    pub enum Ruling {
        Acted,
        DidNotAct,
        Dismissed,
    }
}

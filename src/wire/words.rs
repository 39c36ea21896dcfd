//! The model's enums and their protobuf twins.

use super::pb;
use crate::model;

/// Gives `From<model::X> for pb::X` and for `i32`, and `pb::X::known`.
macro_rules! twins {
    ($($name:ident: $($variant:ident)+;)+) => {$(
        impl From<model::$name> for pb::$name {
            fn from(word: model::$name) -> Self {
                match word {
                    $(model::$name::$variant => Self::$variant,)+
                }
            }
        }

        impl From<model::$name> for i32 {
            fn from(word: model::$name) -> Self {
                pb::$name::from(word).into()
            }
        }

        impl pb::$name {
            /// `None` when it is unspecified, which is also how a newer peer's value reads.
            pub fn known(self) -> Option<model::$name> {
                match self {
                    Self::Unspecified => None,
                    $(Self::$variant => Some(model::$name::$variant),)+
                }
            }
        }
    )+};
}

twins! {
    State: Created Dispatched Accepted Executing Reconciling Succeeded Failed Rejected Expired Cancelled
        Superseded AlreadySatisfied Unknown;
    Effect: None Possible Confirmed;
    Evidence: Server Worker ObservedState DeviceReply Operator;
    Presence: Online Offline Unknown;
    ReportStatus: Accepted Executing Succeeded Failed Rejected NotSent Aborted Unknown;
    Disposition: New Duplicate SameIntent;
    Cancellation: Done Requested TooLate NeverSeen;
    Ruling: Acted DidNotAct Dismissed;
}

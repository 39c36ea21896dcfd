//! The model's enums and their protobuf twins.

use super::pb;
use crate::model;
#[cfg(feature = "server")]
use crate::model::automation;

/// Gives `From<model::X> for pb::X` and for `i32`, and `pb::X::known`.
macro_rules! twins {
    ($module:ident, $($name:ident: $($variant:ident)+;)+) => {$(
        impl From<$module::$name> for pb::$name {
            fn from(word: $module::$name) -> Self {
                match word {
                    $($module::$name::$variant => Self::$variant,)+
                }
            }
        }

        impl From<$module::$name> for i32 {
            fn from(word: $module::$name) -> Self {
                pb::$name::from(word).into()
            }
        }

        impl pb::$name {
            /// `None` when it is unspecified, which is also how a newer peer's value reads.
            pub fn known(self) -> Option<$module::$name> {
                match self {
                    Self::Unspecified => None,
                    $(Self::$variant => Some($module::$name::$variant),)+
                }
            }
        }
    )+};
}

twins! {
    model,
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

#[cfg(feature = "server")]
twins! {
    automation,
    Verdict: Unsent Live Succeeded DidNotAct FailedAfterActing InDoubt;
    RunState: Running Compensating Succeeded Stopped Cancelled;
    RolloutState: Running Paused Halted Finished Cancelled;
    Steering: Pause Resume Cancel Retry;
    SlotResult: Fired Missed Skipped Refused;
}

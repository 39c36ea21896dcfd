//! The reasons that the server gives for a state, and what each means.

macro_rules! reasons {
    ($($name:ident: $text:literal,)+) => {
        $(
            #[doc = $text]
            pub const $name: &str = stringify!($name);
        )+

        /// The sentence for one of these reasons. Empty for a device's own.
        pub fn explain(reason: &str) -> &'static str {
            match reason {
                $($name => $text,)+
                _ => "",
            }
        }
    };
}

reasons! {
    SUBMITTED: "Stored.",
    DISPATCHED: "Claimed for a worker.",
    RETRY: "Claimed for another attempt.",
    ACCEPTED: "The worker has it.",
    EXECUTING: "The action has begun.",
    HANDED_OFF: "Sent, not confirmed.",
    SUCCEEDED: "The device confirmed it.",
    STATE_OBSERVED: "The device showed the desired state after it was sent.",
    FAILED: "It was tried, and it failed.",
    REJECTED: "It was refused before acting.",
    NOT_SENT: "The worker's journal shows that the attempt did not reach the device.",
    ABORTED: "It was stopped part-way.",
    WORKER_UNSURE: "The worker cannot tell whether the device acted.",
    DISPATCH_TIMEOUT: "No worker took it before it expired.",
    ACK_TIMEOUT: "The worker did not accept it in time.",
    EXECUTION_TIMEOUT: "It did not finish in time.",
    HEARTBEAT_TIMEOUT: "The worker stopped reporting progress.",
    NOT_CONFIRMED: "It was sent, and the device did not confirm it in time.",
    EARLIER_ATTEMPT_FAILED: "The last attempt did not act. An earlier one did, and failed.",
    EARLIER_ATTEMPT_UNKNOWN: "The last attempt did not act, but an earlier one may have.",
    DATABASE_REWOUND: "The database was restored or failed over, so it may have been sent without a record.",
    CANCELLED: "A caller withdrew it.",
    CANCEL_REQUESTED: "The worker was asked to stop it. It will not be tried again.",
    NEVER_SEEN: "This ID was cancelled before any command had it.",
    SUPERSEDED: "A newer desired state replaced it.",
    STALE_VERSION: "A higher version had already been seen.",
    ALREADY_SATISFIED: "The device was already in the desired state, so nothing was sent.",
    CONTRADICTION: "A report disagrees with what was recorded.",
    RULED_ACTED: "An operator ruled that it acted.",
    RULED_DID_NOT_ACT: "An operator ruled that it did not act.",
    DISMISSED: "An operator dismissed it from review.",
    WAITING_FOR_START: "Waiting for its start time.",
    WAITING_IN_LANE: "Waiting for an earlier command.",
    WAITING_FOR_WORKER: "Waiting for a worker that serves the device.",
    WAITING_FOR_CAPACITY: "Waiting for its turn at the worker.",
    WAITING_FOR_JOURNAL: "Waiting until an earlier attempt on another journal can no longer be running.",
    WAITING_FOR_STATE: "Waiting for the device to show the state that its type requires.",
    DEVICE_OFFLINE: "Waiting for the device to come online.",
    DEVICE_ASLEEP: "Waiting for the device to wake.",
    PRESENCE_UNKNOWN: "Waiting to learn whether the device is online.",
    HELD: "Waiting until an unknown command in its lane is settled or ruled on.",
    PAUSED: "Waiting for an operator to resume dispatch.",
}

//! The stated limits. Past one, a request is refused by the limit's name.

use std::time::Duration;

/// Params and payload together.
pub const BODY_BYTES: usize = 256 * 1024;
pub const RESULT_BYTES: usize = 256 * 1024;
/// Levels of objects and lists in params, results and reported state.
pub const NESTING: usize = 20;
/// IDs, names, keys and label values.
pub const NAME_CHARACTERS: usize = 128;
/// Messages from devices and notes from people.
pub const MESSAGE_BYTES: usize = 4096;
pub const LABELS: usize = 32;
pub const BATCH_COMMANDS: usize = 1000;
pub const WAITING_PER_DEVICE: usize = 10_000;
pub const WORKERS_PER_DEVICE: usize = 16;
pub const WAIT: Duration = Duration::from_secs(300);
/// Any timeout, `ttl` or retention.
pub const DURATION: Duration = Duration::from_secs(10 * 366 * 24 * 3600);
/// All the reported state of one device.
pub const STATE_BYTES: usize = 64 * 1024;
/// What the server puts in one reply, so that a default 4 MiB client can read it.
pub const REPLY_BYTES: usize = 3 * 1024 * 1024;
/// One gRPC request.
pub const REQUEST_BYTES: usize = 32 * 1024 * 1024;
/// Doubles hold every whole number only below this.
pub const WHOLE_NUMBER: f64 = (1u64 << 53) as f64;
/// Two clocks drift apart by less than one part in this many.
pub const DRIFT: u32 = 2000;

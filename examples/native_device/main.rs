//! A door that speaks `docs/native-protocol.md`, with a ring journal on a file in place of flash.
//!
//! ```sh
//! ACTONCE_BROKER=mqtt://127.0.0.1:1883 cargo run --example native_device
//! ```
//!
//! It also reads `ACTONCE_DEVICES` (its ID) and `ACTONCE_JOURNAL`. `firmware.rs` is the part to port.

pub mod door;
pub mod firmware;
pub mod flash;
pub mod link;

use std::{env, error::Error};

pub type Fallible<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Fallible {
    let broker = env::var("ACTONCE_BROKER").map_err(|_| "Set ACTONCE_BROKER, as in mqtt://127.0.0.1:1883")?;
    let id = env::var("ACTONCE_DEVICES").unwrap_or_else(|_| "door-1".into());
    let flash =
        flash::FileFlash::open(env::var("ACTONCE_JOURNAL").unwrap_or_else(|_| format!("{id}.flash")))?;
    let door = door::Door::new(env::var_os("ACTONCE_CHECK_ACTIONS").map(Into::into));
    link::serve(&broker, &id, firmware::Firmware::boot(flash, door)?).await
}

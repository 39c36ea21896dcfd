//! `actonce worker http`. Each test counts what the device really received.

mod device;
mod outcomes;
mod presets;
mod roku;

use pb::{Presence, State};
use serde_json::{Value, json};

use self::device::{Answer, Device};
use crate::harness::{stock::*, *};

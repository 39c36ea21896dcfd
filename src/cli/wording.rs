//! Writes the contract's values as a person reads them.

use std::time::{Duration, SystemTime};

use crate::{
    model::Labels,
    wire::{self, pb},
};

/// One of the model's words, or nothing.
pub fn word(known: Option<impl ToString>) -> String {
    known.map(|word| word.to_string()).unwrap_or_default()
}

pub fn time(time: Option<prost_types::Timestamp>) -> String {
    word(time.and_then(wire::time::timestamp))
}

/// How long ago, by this machine's clock.
pub fn age(time: Option<prost_types::Timestamp>) -> String {
    let time = time.and_then(|time| SystemTime::try_from(time).ok());
    word(time.map(|time| format!("{} ago", rough(time.elapsed().unwrap_or_default()))))
}

/// A duration to two or three digits.
pub fn rough(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds}s"),
        seconds @ 120..7200 => format!("{}m", seconds / 60),
        seconds @ 7200..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn labels(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ")
}

pub fn value(value: &Option<prost_types::Value>) -> String {
    word(value.clone().map(wire::json::value).filter(|value| !value.is_null()))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The parts that are not empty.
pub fn joined<S: AsRef<str>>(parts: impl IntoIterator<Item = S>, between: &str) -> String {
    let parts: Vec<_> = parts.into_iter().collect();
    parts.iter().map(AsRef::as_ref).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(between)
}

pub fn flag(set: bool, text: &str) -> &str {
    if set { text } else { "" }
}

/// What a transition says beyond its state and reason.
pub fn detail(transition: &pb::Transition) -> String {
    let code = format!("[{}]", transition.error_code);
    let code = flag(!transition.error_code.is_empty(), &code);
    joined([flag(transition.late, "(late)"), code, &transition.message], " ")
}

/// A line to paste into a shell, in which the ID stays one argument whatever it holds.
pub fn invocation(subcommand: &str, id: &str) -> String {
    let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@+".contains(&byte));
    let quoted = if plain { id.to_owned() } else { format!("'{}'", id.replace('\'', r"'\''")) };
    format!("actonce {subcommand} {}{quoted}", flag(id.starts_with('-'), "-- "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suggested_line_gives_the_shell_the_id_as_text() {
        for id in ["order-1", "a b", "it's $(id) `id` \"x\"; *", "--json"] {
            let script = format!("actonce() {{ printf '%s\\n' \"$@\"; }}; {}", invocation("get", id));
            let printed = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
            let dashes = if id == "--json" { "--\n" } else { "" };
            assert_eq!(String::from_utf8(printed).unwrap(), format!("get\n{dashes}{id}\n"));
        }
    }
}

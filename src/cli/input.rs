//! Reads the values and files that people give on the command line.

use std::{
    fs,
    io::{self, Read},
    path::Path,
    str::FromStr,
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantArray;

use crate::model::{Labels, parse_duration};

pub type Label = (String, String);

pub fn label(text: &str) -> Result<Label, &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("Write it as KEY=VALUE, like room=hall.")
}

/// A key has one value, so a second one must not silently replace the first.
pub fn labels(pairs: impl IntoIterator<Item = Label>) -> anyhow::Result<Labels> {
    let mut labels = Labels::new();
    for (key, value) in pairs {
        if labels.insert(key.clone(), value.clone()).is_some_and(|first| first != value) {
            return Err(anyhow!("The label {key:?} is given two values. Give it one."));
        }
    }
    Ok(labels)
}

/// One of the model's words, such as a state.
pub fn word<W>() -> impl TypedValueParser<Value = W>
where
    W: VariantArray + FromStr<Err = strum::ParseError> + Copy + Into<&'static str> + Send + Sync,
{
    PossibleValuesParser::new(W::VARIANTS.iter().map(|word| (*word).into()))
        .try_map(|text| text.to_lowercase().parse())
}

/// A time, or a duration from now.
pub fn future_time(text: &str) -> Result<SystemTime, String> {
    parse_duration(text).map(|ahead| SystemTime::now() + ahead).or_else(|_| time(text))
}

/// A time, or a duration before now.
pub fn past_time(text: &str) -> Result<SystemTime, String> {
    parse_duration(text).map(|ago| SystemTime::now() - ago).or_else(|_| time(text))
}

fn time(text: &str) -> Result<SystemTime, String> {
    let time = text.parse::<jiff::Timestamp>().ok().and_then(|time| time.as_microsecond().try_into().ok());
    time.map(|micros| SystemTime::UNIX_EPOCH + Duration::from_micros(micros)).ok_or_else(|| {
        "Write a duration like 10m, or a time with its offset like 2030-01-31T08:00:00Z.".to_owned()
    })
}

/// A file, or standard input for `-`.
pub fn bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut piped = Vec::new();
    let read = if path == "-" { io::stdin().read_to_end(&mut piped).map(|_| piped) } else { fs::read(path) };
    read.with_context(|| format!("{} cannot be read", path.display()))
}

pub fn text(path: &Path) -> anyhow::Result<String> {
    let text = String::from_utf8(bytes(path)?).ok().filter(|text| !text.contains('\0'));
    let text = text.with_context(|| format!("{} is not UTF-8 text. Save it as UTF-8.", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Params as JSON, `@FILE` or `@-`.
pub fn params(given: &str) -> Result<serde_json::Value, String> {
    let json = match given.strip_prefix('@') {
        Some(path) => text(path.as_ref()).map_err(|error| format!("{error:#}"))?,
        None => given.to_owned(),
    };
    serde_json::from_str(&json).map_err(|error| {
        format!(r#"It is not JSON: {error}. Write an object in single quotes, like '{{"on": true}}'."#)
    })
}

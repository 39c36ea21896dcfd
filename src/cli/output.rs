//! Writes to the terminal. Unlike `println!`, it does not panic when the reader has gone.

use std::{
    fmt::{Display, Write as _},
    io::{self, Write},
};

use anyhow::Context;

/// Whoever read our output has had enough, as `head` does. It ends the program quietly.
#[derive(Debug, thiserror::Error)]
#[error("Standard output was closed.")]
pub struct PipeClosed;

/// A line of the answer, on standard output.
pub fn say(line: impl Display) -> anyhow::Result<()> {
    match io::stdout().write_all(format!("{line}\n").as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(PipeClosed.into()),
        written => written.context("Standard output could not be written"),
    }
}

/// A line for the person, on standard error.
pub fn note(line: impl Display) {
    // There is nowhere left to report this failure.
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Prints an error with those of its causes that it does not already quote.
pub fn complain(error: &anyhow::Error) {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{}: {cause}", text.trim_end_matches('.'));
        }
    }
    note(format_args!("error: {}", text.lines().map(inert).collect::<Vec<_>>().join("\n")));
}

/// Text from a device or a caller, with whatever could move the cursor, start a new line or
/// reorder the display written as a JSON escape.
pub fn inert(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match character {
            '\n' => safe.push_str("\\n"),
            '\r' => safe.push_str("\\r"),
            '\t' => safe.push_str("\\t"),
            _ if character.is_control() || reorders => {
                let _ = write!(safe, "\\u{:04x}", u32::from(character));
            }
            _ => safe.push(character),
        }
    }
    safe
}

//! Writes to the terminal. Unlike `println!`, it does not panic when the reader has gone.

use std::{
    fmt::{Display, Write as _},
    io::{self, Write},
    process::ExitCode,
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

/// For an exit code that speaks of a device, which no failure to print may change.
pub fn keeping(code: ExitCode, printed: anyhow::Result<()>) -> ExitCode {
    if let Some(error) = printed.err().filter(|error| !error.is::<PipeClosed>()) {
        complain(&error);
    }
    code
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

/// Aligned columns under a header, which may be empty. Cells are made inert.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    if header.iter().any(|title| !title.is_empty()) {
        table.add_row(header);
    }
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| inert(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    if table.is_empty() { Ok(()) } else { say(table.trim_fmt()) }
}

/// Names and their values, without those that are empty.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> anyhow::Result<()> {
    let fields: Vec<_> = fields.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    let width = fields.iter().map(|(name, _)| name.len()).max().unwrap_or_default();
    fields.iter().try_for_each(|(name, value)| say(format_args!("  {name:width$}  {}", inert(value))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_drive_the_terminal_and_json_keeps_its_meaning() {
        let hostile = "é\x1b[2J\u{9b}1m\r\n\x07\x7f\u{202e}";
        assert_eq!(inert(hostile), r"é\u001b[2J\u009b1m\r\n\u0007\u007f\u202e");
        let line = inert(&serde_json::json!(hostile).to_string());
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), hostile);
    }
}

//! Keeps a value inside the place that a template gives it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Copy)]
pub enum Place {
    Topic,
    /// A URL's path and query.
    Path,
    /// A header, a string in JSON, or a body whose syntax we do not know.
    Text,
}

impl Place {
    /// Checks a value that a caller chose. It comes after `before`, or is `alone` in the template.
    pub(super) fn confine(self, value: &str, before: &str, alone: bool) -> Result<(), &'static str> {
        let is_plain = |character: char| character.is_alphanumeric() || matches!(character, '-' | '.' | '_');
        match self {
            Self::Topic if value.is_empty() || value.contains(['/', '+', '#', '$']) => {
                Err("goes in a topic, so it cannot be empty or have any of / + # $")
            }
            // Some servers and proxies decode a path before they split it.
            Self::Path if !before.contains('?') && (value.is_empty() || value.contains(['/', '\\'])) => {
                Err("goes in a path, so it cannot be empty or have a slash")
            }
            Self::Text if !alone && !value.chars().all(is_plain) => {
                Err("goes inside other text, so it can have only letters, digits and - . _")
            }
            Self::Topic | Self::Path | Self::Text => Ok(()),
        }
    }

    pub(super) fn insert(self, value: &str, into: &mut String) {
        match self {
            Self::Path => into.extend(utf8_percent_encode(value, RESERVED)),
            Self::Topic | Self::Text => into.push_str(value),
        }
    }

    pub(super) fn check(self, whole: &str) -> Result<(), String> {
        let mut segments = whole.split('?').take(1).flat_map(|path| path.split('/'));
        match self {
            Self::Path if segments.any(|segment| matches!(segment, "." | "..")) => {
                Err("a path cannot have . or .. as a segment".into())
            }
            Self::Topic | Self::Path | Self::Text => Ok(()),
        }
    }
}

//! The part of a fleet that a token may see and touch.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Cause, Code, Command, Evidence, Labels, Refusal, State, check_labels, check_name, has_labels, reason,
};

/// The names in one limit.
const NAMES: usize = 1000;

/// Names, of which one that ends in `*` stands for all that begin like it. With none, every name is admitted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Patterns(BTreeSet<String>);

impl Patterns {
    pub fn parse(field: &str, texts: Vec<String>) -> Result<Self, Refusal> {
        if texts.len() > NAMES {
            let message =
                format!("{field} has more than {NAMES} names. Use a label, or a name that ends in *.");
            return Err(Refusal::invalid("FIELD_TOO_LONG", message));
        }
        for text in &texts {
            check_name(&format!("A name in {field}"), text)?;
            if text[..text.len() - 1].contains('*') {
                let message = format!("{text:?} in {field} has a * before its end. Use one only at the end.");
                return Err(Refusal::invalid("MALFORMED_FIELD", message));
            }
        }
        Ok(Self(texts.into_iter().collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn exact(&self) -> impl Iterator<Item = &str> {
        self.iter().filter(|pattern| !pattern.ends_with('*'))
    }

    pub fn prefixes(&self) -> impl Iterator<Item = &str> {
        self.iter().filter_map(|pattern| pattern.strip_suffix('*'))
    }

    pub fn admits(&self, name: &str) -> bool {
        self.is_empty() || self.0.contains(name) || self.prefixes().any(|prefix| name.starts_with(prefix))
    }

    /// A prefix has no `*`, so one that admits a pattern's text admits all that the pattern does.
    fn narrowed(&self, wanted: &Self) -> Option<Self> {
        let narrower = if wanted.is_empty() { self } else { wanted };
        narrower.iter().all(|pattern| self.admits(pattern)).then(|| narrower.clone())
    }
}

/// A command is within these when its device and its type are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    pub devices: Patterns,
    /// A device must have all of them.
    pub labels: Labels,
    pub types: Patterns,
}

/// The default is the whole fleet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Reach(Option<Arc<Bounds>>);

impl Reach {
    pub fn new(bounds: Bounds) -> Result<Self, Refusal> {
        check_labels(&bounds.labels)?;
        Ok(Self((bounds != Bounds::default()).then(|| Arc::new(bounds))))
    }

    /// `None` for the whole fleet.
    pub fn bounds(&self) -> Option<&Bounds> {
        self.0.as_deref()
    }

    pub fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    /// Whether a device's labels must be known to judge it.
    pub fn goes_by_labels(&self) -> bool {
        self.bounds().is_some_and(|bounds| !bounds.labels.is_empty())
    }

    pub fn has_every_type(&self) -> bool {
        self.bounds().is_none_or(|bounds| bounds.types.is_empty())
    }

    pub fn has_every_device(&self) -> bool {
        self.bounds().is_none_or(|bounds| bounds.devices.is_empty() && bounds.labels.is_empty())
    }

    pub fn admits_type(&self, name: &str) -> bool {
        self.bounds().is_none_or(|bounds| bounds.types.admits(name))
    }

    /// The ID alone, whatever the device's labels.
    pub fn admits_device_id(&self, id: &str) -> bool {
        self.bounds().is_none_or(|bounds| bounds.devices.admits(id))
    }

    /// `labels` is `None` for a device that does not exist.
    pub fn admits_device(&self, id: &str, labels: Option<&Labels>) -> bool {
        self.bounds().is_none_or(|bounds| {
            bounds.devices.admits(id) && has_labels(labels.unwrap_or(&Labels::new()), &bounds.labels)
        })
    }

    /// `wanted`, with our own limits where it has none. `None` if it reaches anything that we do not.
    pub fn narrowed(&self, wanted: &Self) -> Option<Self> {
        let (Some(ours), Some(theirs)) = (self.bounds(), wanted.bounds()) else {
            return Some(Self(self.0.clone().or(wanted.0.clone())));
        };
        let labels = ours.labels.clone().into_iter().chain(theirs.labels.clone()).collect();
        let (devices, types) = (ours.devices.narrowed(&theirs.devices)?, ours.types.narrowed(&theirs.types)?);
        has_labels(&labels, &ours.labels).then(|| Self(Some(Arc::new(Bounds { devices, labels, types }))))
    }

    /// Takes out of a receipt the IDs of commands that may be out of reach.
    pub fn conceal(&self, command: &mut Command) {
        let status = &mut command.status;
        let is_of_same_device = self.has_every_type() && names_one_in_lane(&status.cause);
        if self.is_limited() && status.state != State::Superseded && !is_of_same_device {
            status.related = None;
        }
        self.conceal_cause(&mut status.cause);
    }

    /// The same for the server's own messages. An empty one reads as its reason's usual sentence.
    pub fn conceal_cause(&self, cause: &mut Cause) {
        if !self.is_limited() {
            return;
        }
        if cause.reason == reason::SUBMITTED || (!self.has_every_type() && names_one_in_lane(cause)) {
            cause.message.clear();
        } else if cause.evidence == Evidence::Operator
            && let Some(suffix) = cause.message.find(" (compensated by ")
        {
            cause.message.truncate(suffix);
        }
    }
}

fn names_one_in_lane(cause: &Cause) -> bool {
    [reason::WAITING_IN_LANE, reason::HELD, reason::WAITING_FOR_JOURNAL, reason::DISPATCH_TIMEOUT]
        .contains(&&*cause.reason)
}

/// `what` must repeat only what the caller sent, and read the same whether or not the thing exists.
pub fn outside_limits(what: impl std::fmt::Display) -> Refusal {
    let message = format!(
        "{what} is outside this token's limits. This request stored and sent nothing. Use a token that covers it."
    );
    Refusal::new(Code::PermissionDenied, "OUTSIDE_LIMITS", message)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Words with `=` are labels, those with a dot are types, and the rest are devices.
    fn reach(words: &str) -> Reach {
        let mut bounds = Bounds::default();
        for word in words.split_whitespace() {
            match word.split_once('=') {
                Some((key, value)) => _ = bounds.labels.insert(key.into(), value.into()),
                None if word.contains('.') => _ = bounds.types.0.insert(word.into()),
                None => _ = bounds.devices.0.insert(word.into()),
            }
        }
        Reach::new(bounds).unwrap()
    }

    #[test]
    fn narrowing_inherits_what_is_left_out_and_never_widens() {
        for (ours, wanted, narrowed) in [
            ("", "door-1", Some("door-1")),
            ("door-* site=a", "", Some("door-* site=a")),
            ("door-* site=a", "door-1 floor=2 door.open", Some("door-1 site=a floor=2 door.open")),
            ("door-* door.*", "door-1*", Some("door-1* door.*")),
            ("door-*", "door*", None),
            ("door-1", "door-1*", None),
            ("door-1", "door-1 door-2", None),
            ("door.open", "door.*", None),
            ("site=a", "site=b", None),
        ] {
            assert_eq!(reach(ours).narrowed(&reach(wanted)), narrowed.map(reach), "{ours} to {wanted}");
        }
    }

    #[test]
    fn a_pattern_is_a_name_or_a_prefix() {
        for (text, accepted) in
            [("a", true), ("a*", true), ("*a", false), ("a**", false), ("", false), ("é", false)]
        {
            assert_eq!(Patterns::parse("devices", vec![text.into()]).is_ok(), accepted, "{text:?}");
        }
    }
}

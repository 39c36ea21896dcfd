//! The HTTP part of a config file: the requests for commands and reads, and what their responses mean.

use http::{HeaderName, Method, header};

use crate::{
    adapters::config::{
        Body, Dialect, Layers, Presets, REPLY_KEYS, Reader, Reply, STATUS_KEYS, Stage, StatusRule, Template,
    },
    model::{Presence, Refusal, entry::Entry},
};

/// Each preset's name and file.
pub const PRESETS: &[(&str, &str)] = &[
    ("home-assistant", include_str!("presets/home-assistant.toml")),
    ("roku", include_str!("presets/roku.toml")),
    ("shelly", include_str!("presets/shelly.toml")),
];

const METHODS: [Method; 5] = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
/// These decide where a request goes and where it ends.
const OUR_HEADERS: [HeaderName; 4] =
    [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION];

pub(super) type Headers = Vec<(HeaderName, Template)>;

pub(super) struct Rules {
    pub headers: Headers,
    pub reads: Vec<Read>,
    pub reply: Reply,
    pub auth: Auth,
    /// The presence of a device to which no connection can be made.
    pub unreachable: Presence,
    pub read_first: bool,
}

pub(super) struct Address {
    pub method: Method,
    pub path: Template,
    pub headers: Headers,
}

pub(super) struct Read {
    pub address: Address,
    pub body: Body,
    pub rule: StatusRule,
}

/// How the user name and password in a device's URL are shown.
#[derive(Clone, Copy, PartialEq, strum::VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Auth {
    Basic,
    Digest,
}

impl Dialect for Rules {
    type Address = Address;
    const PRESETS: Presets = PRESETS;
    const KEYS: &[&str] = &["headers", "read", "reply", "auth", "hub", "read_first"];
    const ADDRESS_KEYS: &[&str] = &["method", "path", "headers"];
    const DEVICE_KEYS: &[&str] = &["name", "url"];
    const RECEIVED: &[&str] = &["text", "json", "xml"];

    fn address(reader: &Reader, table: &Layers, stage: Stage) -> Result<Address, Refusal> {
        let path = table.require("path", "/relay/{{ name }}")?;
        if !path.text()?.starts_with('/') {
            return Err(path.refuse("path must start with a slash. The host comes from the device's url."));
        }
        let usual = if stage == Stage::Command { Method::POST } else { Method::GET };
        let method = table.get("method").map_or(Ok(usual), |entry| {
            let text = entry.text()?;
            let known = METHODS.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(text));
            known.ok_or_else(|| {
                entry.refuse(format!("method cannot be {text:?}. Use GET, POST, PUT, PATCH or DELETE."))
            })
        })?;
        Ok(Address { method, path: reader.template(path, stage)?, headers: headers(reader, table, stage)? })
    }

    fn read(reader: &Reader, file: &Layers) -> Result<Self, Refusal> {
        let mut reads = Vec::new();
        for entry in file
            .get("read")
            .map(|all| all.items("each read under its own [[read]] line"))
            .transpose()?
            .into_iter()
            .flatten()
        {
            let table = Layers::of(&[entry], &[Self::ADDRESS_KEYS, &Body::KEYS, &STATUS_KEYS].concat())?;
            reads.push(Read {
                address: Self::address(reader, &table, Stage::Read)?,
                body: Body::read(reader, &table, Stage::Read)?,
                rule: StatusRule::read(reader, &table)?,
            });
        }
        let flag = |key| file.get(key).map_or(Ok(false), Entry::flag);
        let (auth, read_first) =
            (file.get("auth").map_or(Ok(Auth::Basic), Entry::word)?, flag("read_first")?);
        let needs_read = [("auth", auth == Auth::Digest), ("read_first", read_first)];
        if let Some(entry) =
            needs_read.iter().find_map(|(key, needs)| file.get(key).filter(|_| *needs && reads.is_empty()))
        {
            return Err(entry.refuse(format!("This {} needs a [[read]]. Add one.", entry.key)));
        }
        let reply = file.table("reply", &REPLY_KEYS)?.map(|table| Reply::read(reader, &table, Stage::Answer));
        Ok(Self {
            headers: headers(reader, file, Stage::Read)?,
            reads,
            reply: reply.transpose()?.unwrap_or_default(),
            auth,
            unreachable: if flag("hub")? { Presence::Unknown } else { Presence::Offline },
            read_first,
        })
    }

    /// Without a `[reply]` table, a 2xx is the reply.
    fn hears_replies(&self) -> bool {
        true
    }

    fn hears_state(&self) -> bool {
        self.reads.iter().any(|read| read.rule.has_state())
    }
}

fn headers(reader: &Reader, table: &Layers, stage: Stage) -> Result<Headers, Refusal> {
    let header = |(entry, _): (Entry, _)| match HeaderName::try_from(entry.key) {
        Ok(name) if !OUR_HEADERS.contains(&name) => Ok((name, reader.template(entry, stage)?)),
        _ => Err(entry.refuse(format!("{:?} is not a header that can be set. Remove it.", entry.key))),
    };
    table.named("headers")?.into_iter().map(header).collect()
}

//! The devices that a file or the command line names.

use std::{collections::HashSet, sync::Arc};

use minijinja::Value;

use super::{Fields, Layers, Reader, reader::constant, scope::field};
use crate::model::{DeviceId, Refusal, entry::Entry};

/// A device as the command line names it.
#[derive(Clone)]
pub struct Listed {
    pub id: DeviceId,
    /// What its own system calls it, if that is not its ID.
    pub name: Option<String>,
    /// For HTTP.
    pub url: Option<String>,
}

/// What the templates know of one device.
#[derive(Clone)]
pub struct Profile {
    pub id: DeviceId,
    pub name: Arc<str>,
    pub declared: Fields,
    pub discovered: Fields,
}

impl Profile {
    pub fn new(id: DeviceId, name: Option<&str>, declared: Fields) -> Self {
        let name = name.filter(|name| *name != id.as_str()).map_or_else(|| id.shared(), Into::into);
        Self { id, name, declared, discovered: Fields::default() }
    }

    pub fn get(&self, key: &str) -> Option<Value> {
        match key {
            "device" => Some(self.id.shared().into()),
            "name" => Some(self.name.clone().into()),
            _ => field(&self.declared, key).or_else(|| field(&self.discovered, key)),
        }
    }
}

pub(super) fn read(reader: &Reader, file: &Layers, listed: &[Listed]) -> Result<Vec<Profile>, Refusal> {
    let keys: Vec<_> = reader.device_keys.iter().copied().chain(reader.var_names()).collect();
    let mut devices: Vec<Profile> = match file.get("devices") {
        None => Vec::new(),
        Some(all) if all.value().is_array() => (all.items("a list of IDs")?)
            .map(|item| Ok(Profile::new(item.name(DeviceId::parse)?, None, Fields::default())))
            .collect::<Result<_, Refusal>>()?,
        Some(all) => all.entries()?.map(|entry| device(reader, entry, &keys)).collect::<Result<_, _>>()?,
    };
    devices.extend(listed.iter().map(|Listed { id, name, url }| {
        Profile::new(
            id.clone(),
            name.as_deref(),
            url.iter().map(|url| ("url".into(), url.as_str().into())).collect(),
        )
    }));
    let mut seen = HashSet::new();
    if let Some(twice) = devices.iter().find(|device| !seen.insert(&device.id)) {
        let message = format!("The device {:?} is listed twice. List it once.", twice.id.as_str());
        return Err(Refusal::invalid("INVALID_CONFIG", message));
    }
    Ok(devices)
}

fn device(reader: &Reader, entry: Entry, keys: &[&str]) -> Result<Profile, Refusal> {
    let name = entry.table(keys)?.read("name", Entry::text)?;
    let own = entry.entries()?.filter(|it| it.key != "name");
    let declared = own.map(|it| Ok((reader.var(it.key).unwrap_or_else(|_| it.key.into()), constant(it)?)));
    Ok(Profile::new(entry.own_name(DeviceId::parse)?, name, declared.collect::<Result<_, Refusal>>()?))
}

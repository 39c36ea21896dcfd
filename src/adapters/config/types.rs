//! The command types that a worker brings to the catalog.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Command, Confirm, Layers};
use crate::model::{
    Refusal, TypeName, did_you_mean,
    entry::{Entry, Lines},
    json::Object,
    limits,
};

const STANDARD: &str = include_str!("types.toml");
/// As deep as the catalog takes a type with its schema.
const NESTING: usize = 3 * limits::NESTING + 1;

/// The file's own types, and the standard ones for its other commands.
pub(super) fn read<A>(file: &Layers, commands: &BTreeMap<TypeName, Command<A>>) -> Result<String, Refusal> {
    let (lines, mut types) = (Lines::of(STANDARD), Object::new());
    let standard = lines.parse(STANDARD)?;
    for entry in Entry::document(&standard, &lines).entries()? {
        if let Some(command) = commands.get(entry.key) {
            let mut kind = entry.json_object(NESTING)?;
            if command.confirm == Confirm::None {
                kind.insert("completion".into(), "handed_off".into());
            }
            types.insert(entry.key.into(), kind.into());
        }
    }
    for (entry, _) in file.named("types")? {
        // Otherwise the server checks it, and cannot give the line.
        #[cfg(feature = "server")]
        crate::model::catalog::check_type(entry)?;
        let (name, kind) = (entry.key, entry.json_object(NESTING)?);
        let Some(command) = commands.get(name) else {
            let meant = did_you_mean(name, commands.keys().map(TypeName::as_str));
            return Err(
                entry.refuse(format!("The type {name:?} has no command.{meant} Add [commands.{name:?}]."))
            );
        };
        let has = |key, value| kind.get(key).is_some_and(|it| it == value);
        let can_succeed = has("completion", "handed_off")
            || match command.confirm {
                Confirm::Reply => true,
                Confirm::State => has("side_effect", "desired_state") && !has("completion", "reply"),
                Confirm::None => false,
            };
        if !can_succeed {
            return Err(entry.refuse(format!(
                "{name:?} could never succeed, since its command's confirm gives less than its completion \
                 asks for. Change confirm, or set completion = \"handed_off\"."
            )));
        }
        types.insert(name.into(), kind.into());
    }
    toml::to_string(&json!({ "types": types }))
        .map_err(|error| file.refuse(format!("The types cannot be sent: {error}.")))
}

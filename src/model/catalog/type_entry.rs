//! Reads one command type from a catalog file, and refuses unsafe combinations.

use serde_json::Value;

use super::{
    CommandType, ParamsSchema,
    entry::{Entry, Line, Table},
    file::{ADJUSTMENT_KEYS, adjustment},
};
use crate::model::{Completion, Lane, Policy, Refusal, SideEffect, TypeName, did_you_mean, limits};

const OWN_KEYS: [&str; 12] = [
    "side_effect",
    "description",
    "completion",
    "lane",
    "when_busy",
    "on_unknown",
    "require_online",
    "requires",
    "dedup_retention",
    "params_schema",
    "sensitive_params",
    "compensation",
];

/// A schema takes two levels for each level of params, and a few of its own.
const SCHEMA_NESTING: usize = 3 * limits::NESTING;

/// JSON Schema's keywords that can say something about an object.
const SCHEMA_KEYWORDS: &str = "$anchor $comment $defs $dynamicAnchor $dynamicRef $id $ref $schema \
    additionalProperties allOf anyOf const default definitions dependencies dependentRequired \
    dependentSchemas deprecated description else enum examples id if maxProperties minProperties not oneOf \
    patternProperties properties propertyNames readOnly required then title type unevaluatedProperties writeOnly";

#[derive(Clone, Debug)]
pub(super) struct TypeEntry {
    pub name: TypeName,
    /// At revision 1, as if it were new.
    pub kind: CommandType,
    pub compensation_line: Line,
    pub retention_line: Line,
}

impl TypeEntry {
    pub fn read(entry: Entry) -> Result<Self, Refusal> {
        let name = entry.own_name(TypeName::parse)?;
        let table = entry.table(&[OWN_KEYS.as_slice(), &ADJUSTMENT_KEYS].concat())?;
        let params_schema = table.read("params_schema", schema)?;
        let sensitive = table.read("sensitive_params", |list| sensitive(list, params_schema.as_ref()))?;
        let kind = CommandType {
            revision: 1,
            policy: policy(&table)?,
            description: table.read("description", description)?.unwrap_or_default(),
            params_schema,
            sensitive_params: sensitive.unwrap_or_default(),
            compensation: table.read("compensation", |name| name.name(TypeName::parse))?,
            requires: table.read("requires", |state| state.json_object(limits::NESTING))?.unwrap_or_default(),
        };
        let line_of = |key| table.get(key).unwrap_or(entry).line;
        Ok(Self {
            name,
            kind,
            compensation_line: line_of("compensation"),
            retention_line: line_of("dedup_retention"),
        })
    }
}

/// For other files that hold command types.
pub fn check_type(entry: Entry) -> Result<(), Refusal> {
    TypeEntry::read(entry).map(drop)
}

fn policy(table: &Table) -> Result<Policy, Refusal> {
    let advice = "Add side_effect = \"none\", \"desired_state\", \"action\" or \"irreversible\".";
    let side_effect: SideEffect = table.require("side_effect", advice)?.word()?;
    let defaults = Policy::defaults(side_effect);
    let mut policy = Policy {
        completion: table.read("completion", Entry::word)?.unwrap_or(defaults.completion),
        lane: table.read("lane", |lane| lane.name(Lane::parse))?.unwrap_or(defaults.lane),
        when_busy: table.read("when_busy", Entry::word)?.unwrap_or(defaults.when_busy),
        on_unknown: table.read("on_unknown", Entry::word)?.unwrap_or(defaults.on_unknown),
        require_online: table.read("require_online", Entry::flag)?.unwrap_or(defaults.require_online),
        dedup_retention: table.read("dedup_retention", Entry::duration)?.unwrap_or(defaults.dedup_retention),
        ..defaults
    };
    let set = adjustment(table)?;
    set.apply_to(&mut policy);

    let loosest = side_effect.loosest_retry();
    if let Some((entry, retry)) = table.get("retry").zip(set.retry)
        && retry < loosest
    {
        return Err(entry.refuse(format!(
            "retry = \"{retry}\" could repeat a command whose side_effect is \"{side_effect}\". \
             Use \"{loosest}\", or change side_effect if a repeat does no harm."
        )));
    }
    if let Some(entry) = table.get("completion")
        && policy.completion == Completion::Observed
        && side_effect != SideEffect::DesiredState
    {
        return Err(entry.refuse(format!(
            "completion = \"observed\" needs side_effect = \"desired_state\", since no state proves that \
             a command of \"{side_effect}\" ran. Use \"reply\" or \"handed_off\"."
        )));
    }
    Ok(policy)
}

pub(super) fn description(entry: Entry) -> Result<String, Refusal> {
    let (text, limit) = (entry.text()?, limits::MESSAGE_BYTES);
    if text.len() > limit {
        return Err(entry.refuse(format!("description is longer than {limit} bytes. Shorten it.")));
    }
    Ok(text.replace("\r\n", "\n"))
}

fn schema(entry: Entry) -> Result<ParamsSchema, Refusal> {
    let source = entry.json_object(SCHEMA_NESTING)?;
    // JSON Schema ignores what it does not know. That would hide a misspelt `required`, and a `retry`
    // that was written below the schema's table header.
    let keywords = SCHEMA_KEYWORDS.split_whitespace();
    let is_known = |key: &str| key.starts_with("x-") || keywords.clone().any(|keyword| keyword == key);
    if let Some(unknown) = source.keys().find(|key| !is_known(key)) {
        let place = entry.entries().ok().and_then(|mut all| all.find(|inner| inner.key == unknown));
        return Err(place.unwrap_or(entry).refuse(format!(
            "{unknown:?} is not a JSON Schema keyword for an object.{} Put params under properties, and \
             the type's own keys above params_schema.",
            did_you_mean(unknown, keywords)
        )));
    }
    if source.get("type").and_then(Value::as_str).is_some_and(|kind| kind != "object") {
        return Err(entry.refuse("Params are always an object. Set the type of params_schema to \"object\"."));
    }
    ParamsSchema::try_from(Value::Object(source)).map_err(|problem| {
        entry.refuse(format!(
            "params_schema is not a usable JSON Schema: {problem}. Correct it. A $ref can point only \
             inside the schema."
        ))
    })
}

/// A misspelt name would leave the real param in view, so names are checked where the schema lists them.
fn sensitive(list: Entry, schema: Option<&ParamsSchema>) -> Result<Vec<String>, Refusal> {
    let listed = schema.and_then(|schema| schema.source().get("properties")?.as_object());
    let read = |item: Entry| match (item.text()?, listed) {
        (name, Some(listed)) if !listed.contains_key(name) => Err(item.refuse(format!(
            "The sensitive param {name:?} is not among the properties of params_schema.{} Correct the \
             name, or add it there.",
            did_you_mean(name, listed.keys().map(String::as_str))
        ))),
        (name, _) => Ok(name.to_owned()),
    };
    list.items("a list of names, like [\"pin\"]")?.map(read).collect()
}

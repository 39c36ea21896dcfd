//! How one type of command is sent, and what shows that it acted.

use std::{collections::BTreeSet, fmt::Display};

use bytes::Bytes;
use minijinja::Value;
use serde_json::{Value as Json, json};
use tokio::time::sleep;
use uuid::Uuid;

use super::{Dialect, Layers, Place, Reader, Scope, Shape, Stage, Template, from_json};
use crate::{
    model::{
        Refusal,
        entry::Entry,
        json::{Object, shows},
    },
    worker::{Cause, Execution, Outcome, Setback, Succeeded},
};

#[derive(Clone, Copy, PartialEq, strum::VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Confirm {
    /// The device answers this very command.
    Reply,
    /// The device shows the params as its state.
    State,
    None,
}

pub enum Body {
    Text(Template),
    Json(Shape),
    Form(Shape),
    /// The command's own bytes.
    Payload,
}

impl Body {
    pub const KEYS: [&str; 3] = ["text", "json", "form"];

    pub fn read(reader: &Reader, table: &Layers, stage: Stage) -> Result<Self, Refusal> {
        let Some(entry) = table.one_of(&Self::KEYS)? else { return Ok(Self::Payload) };
        match entry.key {
            "text" => reader.template(entry, stage).map(Self::Text),
            "form" => entry.entries().and_then(|_| reader.shape_of(entry, stage)).map(Self::Form),
            _ if entry.value().as_str().is_some_and(|text| !text.starts_with("{{")) => Err(entry
                .refuse("json is not text. Write a table, like json = { state = \"{{ params.state }}\" }.")),
            _ => reader.shape_of(entry, stage).map(Self::Json),
        }
    }

    pub fn render(&self, scope: &Value, payload: &Bytes) -> Result<Bytes, String> {
        let text = match self {
            Self::Payload => return Ok(payload.clone()),
            Self::Text(template) => template.render(scope, Place::Text)?,
            Self::Json(shape) => shape.build(scope)?.to_string(),
            Self::Form(shape) => {
                let mut form = url::form_urlencoded::Serializer::new(String::new());
                for (key, value) in shape.build(scope)?.as_object().into_iter().flatten() {
                    form.append_pair(key, &value.as_str().map_or_else(|| value.to_string(), Into::into));
                }
                form.finish()
            }
        };
        Ok(text.into())
    }
}

/// One attempt or read, ready for templates.
pub struct Request {
    /// Ties a reply to it. Random, so that no other gateway or earlier run has the same.
    pub number: u64,
    pub scope: Value,
}

impl Request {
    pub fn new(device: &Scope, mut event: Vec<(&'static str, Value)>) -> Self {
        // The low 53 bits are all random, and survive firmware that keeps numbers as doubles.
        let number = Uuid::new_v4().as_u64_pair().1 & ((1 << 53) - 1);
        event.push(("request", number.into()));
        Self { number, scope: device.with(event) }
    }
}

pub struct Command<Address> {
    pub address: Address,
    pub body: Body,
    pub confirm: Confirm,
    pub(super) advice: String,
    when: Option<Shape>,
    /// `None` if the templates take the params whole.
    params: Option<BTreeSet<String>>,
}

impl<Address> Command<Address> {
    pub(super) fn read<D: Dialect<Address = Address>>(
        reader: &Reader,
        entries: Vec<Entry>,
        dialect: &D,
    ) -> Result<Self, Refusal> {
        let table =
            Layers::of(&entries, &[D::ADDRESS_KEYS, &Body::KEYS, &["confirm", "when", "advice"]].concat())?;
        let confirm = table.get("confirm").map_or(Ok(Confirm::None), Entry::word)?;
        match confirm {
            Confirm::Reply if !dialect.hears_replies() => {
                return Err(table.refuse("confirm = \"reply\" needs a [reply] table. Add one."));
            }
            Confirm::State if !dialect.hears_state() => {
                return Err(table.refuse("confirm = \"state\" needs a rule that reads state. Add one."));
            }
            Confirm::Reply | Confirm::State | Confirm::None => {}
        }
        let ((address, body), used) = reader.tracking(|| {
            Ok((D::address(reader, &table, Stage::Command)?, Body::read(reader, &table, Stage::Command)?))
        })?;
        let params = used.iter().filter_map(|path| path.strip_prefix("params.")?.split('.').next());
        Ok(Self {
            address,
            body,
            confirm,
            advice: table.get("advice").map_or(Ok(""), Entry::text)?.into(),
            when: reader.shape(&table, "when", Stage::Device)?,
            params: used.iter().all(|path| path != "params").then(|| params.map(Into::into).collect()),
        })
    }

    /// Refuses a command that would go out only in part, since it could then be confirmed as a whole.
    pub fn begin(&self, execution: &Execution, device: &Scope) -> Result<Request, Setback> {
        let kind = execution.type_name.as_str();
        if self.when.as_ref().is_some_and(|when| !when.holds(&device.alone())) {
            let message = format!("This kind of device does not take {kind:?}.");
            return Err(Setback::Rejected(Cause::new("UNSUPPORTED_TYPE", message)));
        }
        let is_unused = |key: &&String| self.params.as_ref().is_some_and(|used| !used.contains(*key));
        if let Some(unused) = execution.params.keys().find(is_unused) {
            return Err(Self::unfit(format!("it has no place for the param {unused:?}")));
        }
        if !execution.payload.is_empty() && !matches!(self.body, Body::Payload) {
            return Err(Self::unfit("it has no place for a payload"));
        }
        let params = execution.params.iter().map(|(key, value)| (key.as_str(), from_json(value)));
        let event = vec![
            ("params", Value::from_pairs(params)),
            ("command_id", execution.attempt.command_id.shared().into()),
            ("correlation_id", execution.correlation_id.shared().into()),
            ("traceparent", execution.trace.traceparent.as_str().into()),
        ];
        Ok(Request::new(device, event))
    }

    pub fn unfit(problem: impl Display) -> Setback {
        let message =
            format!("The worker's template cannot carry this command: {problem}. Check the params.");
        Setback::Rejected(Cause::new("INVALID_PARAMS", message))
    }

    /// The device cannot say more.
    pub fn handed_off(&self) -> Outcome {
        let sent = Succeeded::handed_off();
        Ok(if self.advice.is_empty() { sent } else { sent.result(json!({ "advice": self.advice })) })
    }

    /// The server weighs the state. If the type settles for a hand-off, the result still tells of it.
    pub fn observed(execution: &Execution, state: Object) -> Outcome {
        execution.observed(state.clone());
        Ok(Succeeded::handed_off().result(json!({ "observed": Json::Object(state) })))
    }

    /// The device could have confirmed, and did not. That is no success, even if the catalog has this type
    /// from another preset, for which a hand-off is enough.
    pub fn unconfirmed(&self) -> Setback {
        let missing = if self.confirm == Confirm::Reply { "answer" } else { "show the state" };
        let message = format!(
            "It was sent, but the device did not {missing} in time. Check the device. {}",
            self.advice
        );
        Setback::Unknown(Cause::new("NOT_CONFIRMED", message.trim_end()))
    }
}

pub fn shows_all(state: &Object, wanted: &Object) -> bool {
    wanted.iter().all(|(key, value)| state.get(key).is_some_and(|shown| shows(shown, value)))
}

/// Ends shortly before the execution timeout, so that the outcome says what was missing.
pub fn patience(execution: &Execution) -> impl Future<Output = ()> {
    let nearly_over = sleep(execution.execution_timeout.mul_f64(0.9));
    async {
        tokio::select! {
            () = nearly_over => {}
            () = execution.timed_out() => {}
            never = execution.keep_alive() => match never {},
        }
    }
}

//! What an operator does from a page. Each answers with a sentence, and is safe to repeat.

use axum::body::Bytes;
use futures_util::future::join_all;
use sha2::{Digest, Sha256};

use super::{
    Visit,
    query::{Fields, malformed, word},
    render::Problem,
};
use crate::{
    auth::Permission,
    engine::{Compensation, Resolution},
    machine::CancelRequest,
    model::{Cancellation, CommandId, Expiration, Pause, Refusal, Scope, Spec, json::Object},
    wire::{json::object_to_wire, service::request, trace},
};

pub type Answer = Result<String, Problem>;

/// Each `command` field is a step, a colon and an ID, so that no ruling lands on evidence that was not seen.
pub async fn rule(visit: Visit, form: Bytes) -> Answer {
    visit.who.may(Permission::Operate)?;
    let form = Fields::parse(&form);
    let note = request::note(form.text("note").trim().to_owned())?;
    if note.is_empty() {
        return Err(Refusal::invalid("MISSING_FIELD", "A ruling needs a note. Say how you know.").into());
    }
    let resolution =
        Resolution { ruling: word("ruling", form.text("ruling"))?, note, actor: visit.who.actor.clone() };
    let chosen = form.all("command");
    request::check_count("commands", chosen.len())?;
    let _share = visit.who.carry_weights(chosen.iter().map(String::len))?;
    let chosen = chosen.iter().map(|text| seen_command(text)).collect::<Result<Vec<_>, _>>()?;

    if let [(id, step)] = &chosen[..] {
        let compensation = (!form.text("compensation").is_empty()).then(|| compensation(&form, id, *step));
        let resolved = visit.within.resolve(id, &resolution, Some(*step), compensation.transpose()?).await?;
        let sent = resolved.compensation.map(|it| format!(" The compensation is {}.", it.id()));
        return Ok(format!("The ruling on {id} is recorded.{}", sent.unwrap_or_default()));
    }
    if chosen.is_empty() || !form.text("compensation").is_empty() {
        return Err(malformed("Select the commands to rule on, and only one to compensate.").into());
    }
    let rulings = chosen.iter().map(|(id, step)| visit.within.resolve(id, &resolution, Some(*step), None));
    let refusals: Vec<_> = join_all(rulings).await.into_iter().filter_map(Result::err).collect();
    let recorded = format!("{} of {} rulings are recorded.", chosen.len() - refusals.len(), chosen.len());
    match refusals.into_iter().next() {
        Some(first) => Err(Refusal { message: format!("{recorded} {first}"), ..first }.into()),
        None => Ok(recorded),
    }
}

fn seen_command(text: &str) -> Result<(CommandId, u32), Refusal> {
    let parts = text.split_once(':').and_then(|(step, id)| Some((id, step.parse().ok()?)));
    let (id, step) = parts.ok_or_else(|| malformed("A command is named as STEP:ID. Reload the page."))?;
    Ok((id.parse()?, step))
}

/// Its ID comes from what was seen, so a double click, or two operators at once, send one.
fn compensation(form: &Fields, original: &CommandId, step: u32) -> Result<Compensation, Refusal> {
    let params = Some(form.text("params").trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
    let params: Object = serde_json::from_str(params)
        .map_err(|_| malformed("The params are not a JSON object. Write them like {\"amount\": 5}."))?;
    let digest = Sha256::digest(format!("{step}:{original}"));
    let digits: String = digest[..12].iter().map(|byte| format!("{byte:02x}")).collect();
    let spec = Spec {
        id: CommandId::trusted(&format!("compensation-{digits}")),
        type_name: form.text("compensation").parse()?,
        params: request::params(Some(object_to_wire(&params)), 0)?,
        trace: trace::onward(&tracing::Span::none(), None),
        ..Spec::default()
    };
    Ok(Compensation { spec, expiration: Expiration::Default })
}

pub async fn cancel(visit: Visit, form: Bytes) -> Answer {
    visit.who.may(Permission::Send)?;
    let id = Fields::parse(&form).text("id").parse()?;
    let request = CancelRequest { id, actor: visit.who.actor.clone(), note: String::new() };
    let sentence = match visit.within.cancel(request).await?.cancellation {
        Cancellation::Done | Cancellation::NeverSeen => {
            "Cancelled. The device has not acted on it and never will."
        }
        Cancellation::Requested => {
            "It is already out. The worker was asked to stop it, and it may still act."
        }
        Cancellation::TooLate => "Too late: it already has an outcome.",
    };
    Ok(sentence.into())
}

pub async fn pause(visit: Visit, form: Bytes) -> Answer {
    visit.who.may(Permission::Operate)?;
    let form = Fields::parse(&form);
    let (note, time) = (request::note(form.text("note").to_owned())?, visit.console.engine.now());
    let pause = Pause { scope: scope(&form)?, note, actor: visit.who.actor.clone(), time };
    let tense = if visit.within.pause(&pause).await? { "is" } else { "was already" };
    Ok(format!("Dispatch {tense} paused for {}.", pause.scope))
}

pub async fn resume(visit: Visit, form: Bytes) -> Answer {
    visit.who.may(Permission::Operate)?;
    let scope = scope(&Fields::parse(&form))?;
    let tense = if visit.within.resume(&scope).await? { "is no longer" } else { "was not" };
    Ok(format!("Dispatch {tense} paused for {scope}."))
}

fn scope(form: &Fields) -> Result<Scope, Refusal> {
    match (form.text("scope"), form.text("name")) {
        ("fleet", "") => Ok(Scope::Fleet),
        ("fleet", _) => {
            Err(malformed("A pause of the whole fleet takes no name. Clear it, or choose another scope."))
        }
        ("worker", name) => name.parse().map(Scope::Worker),
        ("type", name) => name.parse().map(Scope::Type),
        ("device", name) => name.parse().map(Scope::Device),
        _ => Err(malformed("Choose a scope: fleet, worker, type or device.")),
    }
}

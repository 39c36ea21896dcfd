//! Shows receipts to a person, and gives their exit codes.

use std::{
    env,
    io::{self, IsTerminal},
    process::ExitCode,
};

use clap::builder::styling::{AnsiColor, Style};

use super::{
    output::{self, inert},
    wording::{self, flag, joined, time, word},
};
use crate::{
    client::{Receipt, Verdict},
    wire::{self, pb},
};

pub fn exit_code(verdict: Verdict) -> ExitCode {
    ExitCode::from(match verdict {
        Verdict::Succeeded => 0,
        Verdict::DidNotAct => 1,
        Verdict::InDoubt | Verdict::Live => 3,
        Verdict::FailedAfterActing => 4,
    })
}

/// What is known, in a sentence.
pub fn headline(receipt: &Receipt) -> &'static str {
    use pb::State;
    match (receipt.verdict(), receipt.state()) {
        (Verdict::Succeeded, State::AlreadySatisfied) => {
            "Nothing was sent: the device was in that state already."
        }
        (Verdict::Succeeded, _) if receipt.effect() == pb::Effect::Possible => "Sent, not confirmed.",
        (Verdict::Succeeded, _) => "Succeeded.",
        (Verdict::DidNotAct, state) if state == State::Expired || receipt.attempts == 0 => {
            "Nothing was sent."
        }
        (Verdict::DidNotAct, _) => "The device did not act.",
        (Verdict::FailedAfterActing, _) => "The device acted, but the command did not succeed.",
        (Verdict::InDoubt, State::Failed) => "Failed. The device may have acted in part.",
        (Verdict::InDoubt, _) => "Possibly sent. The device may or may not have acted.",
        (Verdict::Live, State::Created) => "Waiting. It is stored, and may still be sent.",
        (Verdict::Live, _) => "Still running. The device may have acted.",
    }
}

/// The outcome, and what to do about it.
pub fn brief(receipt: &Receipt) -> anyhow::Result<()> {
    show(receipt, Vec::new())?;
    advise(receipt)
}

/// Everything, with the audit trail.
pub fn full(receipt: &Receipt) -> anyhow::Result<()> {
    let unless_zero = |number: i64| word(Some(number).filter(|number| *number != 0));
    let params = receipt.params.clone().map(wire::json::object).filter(|params| !params.is_empty());
    let payload = wording::count(receipt.payload.len(), "byte");
    let more = vec![
        ("id", receipt.command_id.clone()),
        ("device", receipt.device_id.clone()),
        ("type", receipt.r#type.clone()),
        ("params", word(params.map(serde_json::Value::from))),
        ("payload", flag(!receipt.payload.is_empty(), &payload).to_owned()),
        ("intent key", receipt.intent_key.clone()),
        ("labels", wording::labels(&receipt.labels)),
        ("lane", receipt.lane.clone()),
        ("priority", unless_zero(receipt.priority.into())),
        ("version", unless_zero(receipt.version)),
        ("policy revision", unless_zero(receipt.policy_revision.into())),
        ("attempts", unless_zero(receipt.attempts.into())),
        ("worker", receipt.worker_id.clone()),
        ("starts", time(receipt.start_time)),
        ("expires", time(receipt.expire_time)),
        ("device's clock", time(receipt.device_time)),
        ("correlation ID", receipt.correlation_id.clone()),
        ("traceparent", receipt.traceparent.clone()),
    ];
    show(receipt, more)?;
    if !receipt.transitions.is_empty() {
        output::say("")?;
        trail(&receipt.transitions)?;
    }
    advise(receipt)
}

pub fn table(commands: &[pb::Command], with_header: bool) -> anyhow::Result<()> {
    let header = ["CREATED", "ID", "DEVICE", "TYPE", "STATE", "EFFECT", "REASON", "NOTE"];
    let rows = commands.iter().map(|command| {
        let waits_for = flag(command.state() == pb::State::Created, &command.message);
        [
            time(command.create_time),
            command.command_id.clone(),
            command.device_id.clone(),
            command.r#type.clone(),
            word(command.state().known()),
            word(command.effect().known()),
            command.reason.clone(),
            joined([flag(command.needs_review, "needs review"), flag(command.late, "late"), waits_for], ", "),
        ]
    });
    output::table(header.map(|title| flag(with_header && !commands.is_empty(), title)), rows)
}

fn show(receipt: &Receipt, more: Vec<(&str, String)>) -> anyhow::Result<()> {
    let style = style(receipt.verdict());
    output::say(format_args!("{style}{}{style:#}", headline(receipt)))?;
    let state = [word(receipt.state().known()), flag(receipt.late, "(late)").to_owned()];
    let progress = receipt.progress.filter(|_| !receipt.done).map(|part| format!("{:.0}%", part * 100.0));
    let outcome = [
        ("state", joined(state, " ")),
        ("effect", word(receipt.effect().known())),
        ("evidence", word(receipt.evidence().known())),
        ("reason", joined([&receipt.reason, &receipt.message], ": ")),
        ("error code", receipt.error_code.clone()),
        ("progress", word(progress)),
        ("related to", receipt.related_command_id.clone()),
        ("result", wording::value(&receipt.result)),
    ];
    output::fields(outcome.into_iter().chain(more))
}

fn trail(transitions: &[pb::Transition]) -> anyhow::Result<()> {
    let rows = transitions.iter().map(|transition| {
        [
            transition.step.to_string(),
            time(transition.time),
            word(transition.to_state().known()),
            word(transition.effect().known()),
            transition.reason.clone(),
            transition.actor.clone(),
            wording::detail(transition),
        ]
    });
    output::table(["STEP", "TIME", "STATE", "EFFECT", "REASON", "ACTOR", "MESSAGE"], rows)
}

fn advise(receipt: &Receipt) -> anyhow::Result<()> {
    let line = |subcommand| inert(&wording::invocation(subcommand, &receipt.command_id));
    if receipt.needs_review {
        output::say(format_args!(
            "\nIt needs review, and is never sent again. Check the device, then record what you found:\n  {}\n  {}",
            line("resolve --acted --note TEXT"),
            line("resolve --did-not-act --note TEXT")
        ))?;
    } else if !receipt.done {
        output::say(format_args!("\nWait for its outcome with: {}", line("get --wait 1m")))?;
    }
    Ok(())
}

fn style(verdict: Verdict) -> Style {
    if !io::stdout().is_terminal() || env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        return Style::new();
    }
    let colour = match verdict {
        Verdict::Succeeded => AnsiColor::Green,
        Verdict::DidNotAct | Verdict::FailedAfterActing => AnsiColor::Red,
        Verdict::InDoubt | Verdict::Live => AnsiColor::Yellow,
    };
    colour.on_default().bold()
}

#[cfg(test)]
mod tests {
    use pb::{Effect, State};

    use super::*;

    #[test]
    fn the_words_and_the_exit_code_claim_no_more_than_is_known() {
        for (state, effect, attempts, words, code) in [
            (State::Succeeded, Effect::Confirmed, 1, "Succeeded", 0),
            (State::Succeeded, Effect::Possible, 1, "Sent, not confirmed", 0),
            (State::AlreadySatisfied, Effect::None, 0, "Nothing was sent", 0),
            (State::Expired, Effect::None, 2, "Nothing was sent", 1),
            (State::Cancelled, Effect::None, 0, "Nothing was sent", 1),
            (State::Rejected, Effect::None, 1, "The device did not act", 1),
            (State::Failed, Effect::Confirmed, 1, "The device acted", 4),
            (State::Failed, Effect::Possible, 1, "Failed. The device may", 3),
            (State::Superseded, Effect::Possible, 1, "Possibly sent", 3),
            (State::Unknown, Effect::Possible, 1, "Possibly sent", 3),
            (State::Unspecified, Effect::None, 0, "Possibly sent", 3),
            (State::Created, Effect::None, 0, "Waiting", 3),
            (State::Reconciling, Effect::None, 1, "Still running", 3),
        ] {
            let done = state.known().is_none_or(|state| state.is_done());
            let command = pb::Command {
                state: state.into(),
                effect: effect.into(),
                attempts,
                done,
                ..Default::default()
            };
            let receipt = Receipt::from(command);
            assert!(headline(&receipt).starts_with(words), "{state:?} {effect:?}");
            assert_eq!(exit_code(receipt.verdict()), ExitCode::from(code), "{state:?} {effect:?}");
        }
    }
}

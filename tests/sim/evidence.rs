//! Completes a run's history from what the database and the devices hold at its end.

use std::time::Duration;

use actonce::model::{Command, Entry, JournalId, Ruling, State, Timestamp};

use crate::{
    checker::{History, Line, Receipt},
    devices,
    world::World,
};

/// How far a skewed clock can stray in a run.
const DRIFT: Duration = Duration::from_millis(50);

/// Whether nothing more is owed: every command has ended as well as it can, and consumers have it all.
pub fn is_quiet(world: &World) -> bool {
    world.database.run(|tables| {
        let fleet = tables.fleet(&world.fleet);
        let logged = || fleet.log.iter().flat_map(|page| &page.entries).flat_map(lines);
        !fleet.has_runs_due()
            && fleet.commands.values().all(|row| match row.command.status.state {
                State::Unknown => has_no_witness(world, &row.command),
                state => state.is_done(),
            })
            && world
                .state()
                .history
                .streams
                .iter()
                .all(|stream| stream.was_refused || stream.lines.iter().cloned().eq(logged()))
    })
}

fn has_no_witness(world: &World, command: &Command) -> bool {
    let (state, status, id) = (world.state(), &command.status, command.id().as_str());
    let is_lost = |journal: &JournalId| state.disks.iter().all(|disk| disk.lock().unwrap().id != *journal);
    state.history.unwitnessed.contains(id)
        || status.attempts.iter().any(|attempt| is_lost(&attempt.journal))
        || status.rewound
        || state.history.rewinds.iter().any(|rewind| rewind.erased.contains(id))
        || status.ruling == Some(Ruling::Dismissed)
}

/// Whether the device had the state that the command asks for, while the command was live.
fn showed_its_state(world: &World, command: &Command) -> bool {
    let Some(wanted) = command.spec.params.get("level") else { return false };
    let state = world.state();
    let device = &state.devices[devices::index(&command.spec.device)];
    // After these, the server's latest reading may be out of date through no fault of its own.
    let is_misled =
        device.restarts > 0 || !state.history.rewinds.is_empty() || !world.clock.stepped().is_zero();
    let (from, until) = (command.terms.create_time - DRIFT, command.status.update_time + DRIFT);
    let ends = device.levels.iter().skip(1).map(|(time, _)| *time).chain([Timestamp::NEVER]);
    let mut spans = device.levels.iter().zip(ends);
    spans.any(|((start, level), end)| wanted == level && (is_misled || (*start <= until && from <= end)))
}

fn lines(entry: &Entry) -> impl Iterator<Item = Line> {
    entry.transitions.iter().map(|it| Line {
        command: entry.command_id.to_string(),
        step: it.step,
        from: it.from,
        to: it.to,
        effect: it.effect,
        evidence: it.cause.evidence,
        reason: it.cause.reason.to_string(),
    })
}

pub fn gather(world: &World) -> History {
    let fleet = world.database.run(|tables| tables.fleet(&world.fleet).clone());
    let commands = || fleet.commands.values().map(|row| &row.command);
    let those = |is: fn(&World, &Command) -> bool| {
        commands().filter(|it| is(world, it)).map(|it| it.id().to_string()).collect()
    };
    let (unwitnessed, state_was_shown) = (those(has_no_witness), those(showed_its_state));
    let mut history = History { unwitnessed, state_was_shown, ..std::mem::take(&mut world.state().history) };
    history.audit = fleet.log.iter().flat_map(|page| &page.entries).flat_map(lines).collect();

    let own = fleet.commands.keys().map(|id| (id, id));
    for (id, leads_to) in own.chain(fleet.joins.iter().map(|(id, (_, command))| (id, command))) {
        let status = &fleet.commands[leads_to].command.status;
        let receipt = Receipt {
            command: leads_to.to_string(),
            step: status.step,
            state: status.state,
            effect: status.effect,
        };
        history.stored.insert(id.to_string(), receipt);
    }

    // A worker learns of a step only with its next sample, so deadlines and the order that rests on them give way by that much.
    let stepped = world.clock.stepped();
    let in_turn =
        commands().filter(|it| it.spec.priority == 0 && it.spec.start_time.is_none() && stepped.is_zero());
    history.arrivals = in_turn.map(|command| (command.id().to_string(), command.number.0)).collect();
    for action in &mut history.actions {
        // The delivery's own word on its deadline counts only as far as the command's expiry.
        let stored = fleet.commands.get(action.command.as_str()).map(|row| row.command.terms.expire_time);
        let expiry =
            stored.filter(|_| history.rewinds.is_empty()).unwrap_or(Timestamp::NEVER) + DRIFT + stepped;
        action.start_before = action.start_before.min(expiry) + stepped;
        action.claimed_after = action.claimed_after - stepped - DRIFT;
        action.lane_until = action.lane_until - stepped - DRIFT;
    }
    history
}

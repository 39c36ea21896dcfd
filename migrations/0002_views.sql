-- Views. `offset 0` keeps each lookup a lookup, whatever the planner believes about a table's size.

-- All that is stored of a command, as the server reads it.
create view actonce.records as
select c.fleet, c.command_id, c.number, c.create_time, c.fingerprint, c.device_id, c.type, c.correlation_id,
    c.intent_key, c.intent_round, c.labels, c.terms, c.params, c.payload, c.pruned,
    coalesce(o.state, j.state) as state,
    coalesce(o.reason, j.reason) as reason,
    coalesce(o.worker_id, j.worker_id) as worker_id,
    coalesce(o.needs_review, false) as needs_review,
    coalesce(o.status, j.status) as status,
    coalesce(o.position, j.position) as position,
    o.effect, o.result, j.shelf, j.due
from actonce.commands c
left join lateral (
    select * from actonce.outcomes o where o.fleet = c.fleet and o.number = c.number offset 0
) o on true
left join lateral (
    select * from actonce.jobs j where j.device_id = c.device_id and j.fleet = c.fleet and j.number = c.number offset 0
) j on true;

-- Each worker's latest stream, and whether it is attached.
create view actonce.roster as
select w.fleet, w.worker_id, w.journal_id, w.stream, w.capacity, coalesce(r.name, '') as replica, w.attach_time,
    coalesce(w.detach_time, greatest(r.seen_time, w.attach_time)) as seen_time,
    w.detach_time is null and greatest(r.seen_time, w.attach_time) > now() - interval '5 seconds' as attached
from actonce.workers w
left join actonce.replicas r using (replica);

-- For people: one row for each command.
create view actonce.receipts as
select fleet, command_id, device_id, type, state, status::json ->> 'effect' as effect, reason, needs_review,
    worker_id, correlation_id, intent_key, labels, create_time,
    timestamptz 'epoch' + (status::json ->> 'update_time')::bigint * interval '1 microsecond' as update_time,
    result::jsonb as result
from actonce.records
where number is not null;

-- For people: one row for each transition. Narrow it by `commit_time` or `position` on a large log.
create view actonce.audit_log as
select log.fleet, log.position, log.time as commit_time,
    entry ->> 'command_id' as command_id,
    entry ->> 'device_id' as device_id,
    entry ->> 'type' as type,
    entry ->> 'correlation_id' as correlation_id,
    (transition ->> 'step')::integer as step,
    timestamptz 'epoch' + (transition ->> 'time')::bigint * interval '1 microsecond' as time,
    transition ->> 'from' as from_state,
    transition ->> 'to' as to_state,
    transition ->> 'effect' as effect,
    transition ->> 'reason' as reason,
    transition ->> 'message' as message,
    transition ->> 'error_code' as error_code,
    transition ->> 'evidence' as evidence,
    transition ->> 'actor' as actor,
    coalesce((transition ->> 'attempt')::integer, 0) as attempt,
    coalesce((transition ->> 'late')::boolean, false) as late
from actonce.log
cross join lateral (select line::jsonb as entry from string_to_table(log.entries, E'\n') line offset 0) lines
cross join lateral jsonb_array_elements(entry -> 'transitions') transition;

-- The log pages that hold a command's transitions.
create function actonce.positions_of(status text, latest bigint) returns bigint[] language sql immutable
return array(select json_array_elements_text(status::json -> 'positions')::bigint) || latest;

-- For people: one command's transitions, without reading the rest of the log.
create function actonce.trail(command_id text, fleet text default 'default')
returns setof actonce.audit_log language sql stable as $$
    select audit_log.* from actonce.audit_log
    where audit_log.fleet = trail.fleet and audit_log.command_id = trail.command_id
        and audit_log.position = any((
            select actonce.positions_of(r.status, r.position) from actonce.records r
            where r.command_id = trail.command_id and r.fleet = trail.fleet
        )::bigint[])
    order by step
$$;

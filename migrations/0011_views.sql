-- Views. `offset 0` keeps each lookup a lookup, whatever the planner believes about a table's size.

create or replace function actonce.last_commit(p_fleet text) returns actonce.commits language plpgsql stable as $$
declare
    last actonce.commits;
begin
    select * into last from actonce.commits where fleet = p_fleet order by previous desc limit 1;
    return last;
end $$;

-- A command's params and payload. It has none once it is pruned.
create or replace function actonce.body(p_fleet text, p_number bigint)
returns table (size integer, params text, payload bytea) language sql stable as $$
    select sizes[place], params[place], payloads[place]
    from (
        select *, p_number - first_number + 1 as place from actonce.bodies
        where fleet = p_fleet and last_number between p_number and p_number + 31 order by last_number limit 1
    ) run
    where place > 0
$$;

-- All that is stored of a command but its body. Its status is in its outcome, else in its job's row, else in its own.
create or replace view actonce.records as
select c.fleet, c.command_id, c.joined_to, c.number, c.create_time, c.fingerprint, c.device_id, c.type,
    c.correlation_id, c.intent_key, c.intent_round, c.labels, c.terms, c.keep_until,
    o.fleet is not null as done,
    coalesce(o.state, j.state, 'dispatched') as state,
    coalesce(o.effect, j.effect, 'possible') as effect,
    coalesce(o.reason, j.reason, 'DISPATCHED') as reason,
    coalesce(o.worker_id, j.worker_id, c.first_worker_id) as worker_id,
    coalesce(o.needs_review, false) as needs_review,
    coalesce(o.statuses[c.number - o.first_number + 1], j.status, c.first_status) as status,
    coalesce(o.position, j.position, c.first_position) as position,
    coalesce(o.earlier, j.earlier) || coalesce(o.position, j.position, c.first_position) as positions,
    o.results[c.number - o.first_number + 1] as result,
    coalesce(j.shelf, case when o.fleet is null then 'active' end) as shelf,
    coalesce(j.due, c.first_due) as due
from actonce.commands c
left join lateral (
    select * from actonce.outcomes o where o.fleet = c.fleet and o.last_number between c.number and c.number + 31
    order by o.last_number limit 1
) o on o.first_number <= c.number
left join lateral (
    select * from actonce.job_rows j
    where j.device_id = c.device_id and j.fleet = c.fleet and j.number = c.number offset 0
) j on true;

-- The jobs that ride in their commands' rows. Narrow it to the numbers after the last commit's `caught_up`.
create or replace view actonce.first_jobs as
select device_id, fleet, number, create_time, first_due as due, first_fence as fence, first_worker_id as worker_id,
    null::bigint[] as earlier, first_position as position, 0 as priority, 0 as body_bytes, command_id, type,
    '' collate "C" as lane, 'active' collate "C" as shelf, 'dispatched' collate "C" as state,
    'possible' collate "C" as effect, 'DISPATCHED' collate "C" as reason, first_status as status
from actonce.commands c
where joined_to is null and first_status is not null
    and (
        select o.first_number <= c.number from actonce.outcomes o
        where o.fleet = c.fleet and o.last_number between c.number and c.number + 31 order by o.last_number limit 1
    ) is not true
    and not exists (
        select from actonce.job_rows j where j.device_id = c.device_id and j.fleet = c.fleet and j.number = c.number
        offset 0
    );

-- The first number that a commit after this position can give a command.
create or replace function actonce.number_after(p_position bigint) returns bigint language sql immutable
return (p_position + 1) << 16;

-- The numbers that commands created in this range of times lie between. Null if there are none.
create or replace function actonce.numbers_created(p_fleet text, p_from timestamptz, p_until timestamptz)
returns table (lowest bigint, above bigint) language sql stable as $$
    select actonce.number_after(min(span) << 9), actonce.number_after((max(span) + 1) << 9)
    from (
        select span, earliest, latest from actonce.arrivals where fleet = p_fleet
        union all
        select previous >> 9, earliest, latest from actonce.commits
        where fleet = p_fleet and previous >= (select caught_up from actonce.last_commit(p_fleet))
    ) spans
    where latest >= coalesce(p_from, '-infinity') and earliest < coalesce(p_until, 'infinity')
$$;

-- The planner cannot know how few commands are this recent, and left to itself would scan them all.
create or replace function actonce.first_jobs_after(p_fleet text, p_position bigint) returns setof actonce.first_jobs
language plpgsql stable rows 100
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
begin
    return query select * from actonce.first_jobs where fleet = p_fleet and number >= actonce.number_after(p_position);
end $$;

-- The claimed-job table: one row for each command that the server still has work to do for, with who claimed
-- it, the fence and the next deadline. A command that is dispatched as it is created gets a row in job_rows
-- only if a sweep finds it still out, usually after half a second or more. So a fast command writes none.
create or replace view actonce.jobs as
select * from actonce.job_rows
union all
select recent.* from actonce.fleets f
cross join lateral actonce.first_jobs_after(f.fleet, (actonce.last_commit(f.fleet)).caught_up) recent;

-- Each worker's latest stream, and whether it is attached.
create or replace view actonce.roster as
select w.fleet, w.worker_id, w.journal_id, w.stream, w.capacity, coalesce(r.name, '') as replica, w.attach_time,
    coalesce(w.detach_time, greatest(r.seen_time, w.attach_time)) as seen_time,
    w.detach_time is null and greatest(r.seen_time, w.attach_time) > now() - interval '5 seconds' as attached
from actonce.workers w
left join actonce.replicas r using (replica);

-- For people: one row for each command.
create or replace view actonce.receipts as
select fleet, command_id, device_id, type, state, effect, reason, needs_review,
    worker_id, correlation_id, intent_key, labels, create_time,
    (select time from actonce.log where log.fleet = records.fleet and log.position = records.position) as update_time,
    result::jsonb as result, positions
from actonce.records
where joined_to is null;

-- For people: one row for each transition. Narrow it by `commit_time` or `position` on a large log.
create or replace view actonce.audit_log as
select log.fleet, log.position, log.time as commit_time,
    entry ->> 0 as command_id,
    entry ->> 1 as device_id,
    entry ->> 2 as type,
    entry ->> 3 as correlation_id,
    (transition ->> 0)::integer as step,
    timestamptz 'epoch' + (transition ->> 1)::bigint * interval '1 microsecond' as time,
    transition ->> 2 as from_state,
    transition ->> 3 as to_state,
    transition ->> 4 as effect,
    transition ->> 5 as reason,
    transition -> 9 ->> 'message' as message,
    transition -> 9 ->> 'error_code' as error_code,
    transition ->> 6 as evidence,
    transition ->> 7 as actor,
    (transition ->> 8)::integer as attempt,
    coalesce((transition -> 9 ->> 'late')::boolean, false) as late
from actonce.log
cross join lateral (select line::jsonb as entry from string_to_table(log.entries, E'\n') line offset 0) lines
cross join lateral jsonb_array_elements(entry -> 6) transition;

-- For people: one command's transitions, without reading the rest of the log.
create or replace function actonce.trail(command_id text, fleet text default 'default')
returns setof actonce.audit_log language sql stable as $$
    select audit_log.* from actonce.audit_log
    where audit_log.fleet = trail.fleet and audit_log.command_id = trail.command_id
        and audit_log.position = any((
            select r.positions from actonce.receipts r
            where r.command_id = trail.command_id and r.fleet = trail.fleet
        )::bigint[])
    order by step
$$;

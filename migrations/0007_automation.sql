-- Routines, schedules and rollouts. The server decides; this keeps its documents, each guarded by a version.

create table actonce.automation (
    fleet text collate "C" not null,
    -- run, rollout, targets (a page of a rollout's devices), schedule or slot.
    kind text collate "C" not null,
    key text collate "C" not null,
    -- A run's routine, a page's rollout, a slot's schedule.
    parent text collate "C" not null,
    version bigint not null,
    -- Its place in listings. Null for what is not listed.
    time timestamptz,
    -- When a replica must next look at it. With a driver, the end of that replica's lease.
    due timestamptz,
    driver uuid,
    -- JSON. It may hold sensitive params, as actonce.commands does.
    body text not null,
    primary key (key, kind, fleet)
) with (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);
create index automation_by_due on actonce.automation (fleet, kind, due) where due is not null;
create index automation_by_time on actonce.automation (fleet, kind, time, key) where time is not null;
create index automation_by_parent on actonce.automation (parent, fleet, kind, time, key) where parent <> '';

do $$
begin
    alter table actonce.automation alter body set compression lz4;
exception when feature_not_supported then
    alter table actonce.automation alter body set storage external;
end $$;

-- Stores all of the documents or none. A version of 0 expects a new document, and null expects nothing.
create function actonce.save_automation(
    p_fleet text, p_settings_version bigint, d_kind text[], d_key text[], d_parent text[], d_version bigint[],
    d_time timestamptz[], d_due timestamptz[], d_driver uuid[], d_body text[]
) returns boolean language plpgsql set lock_timeout = '4s' set jit = off as $$
declare
    d record;
    stored bigint;
begin
    if p_settings_version <> (select settings_version from actonce.fleets where fleet = p_fleet) then
        return false;
    end if;
    -- An answer that says "cancelled" must outlast a crash.
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    -- One order for every writer, with guarded documents first, so that two cannot deadlock.
    for d in
        select * from unnest(d_kind, d_key, d_parent, d_version, d_time, d_due, d_driver, d_body)
            as given (kind, key, parent, version, time, due, driver, body)
        order by version is null, kind, key
    loop
        insert into actonce.automation as a
        values (p_fleet, d.kind, d.key, d.parent, 1, d.time, d.due, d.driver, d.body)
        on conflict (key, kind, fleet) do update
        set version = a.version + 1, time = d.time, due = d.due, driver = d.driver, body = d.body
        returning a.version into stored;
        if stored <> d.version + 1 then
            -- Not a serialization failure, which the caller would answer by sending the same again.
            raise unique_violation using message = 'Another writer got there first.';
        end if;
    end loop;
    return true;
end $$;

-- For people: one row for each line of a schedule's history.
create view actonce.slots as
select fleet, parent as schedule, time, key as id, body::json ->> 'result' as result,
    (body::json ->> 'count')::integer as count, body::json ->> 'message' as message
from actonce.automation
where kind = 'slot';

-- Epochs, settings and leases.

-- Creates a fleet if it is new, and starts a new epoch if its database is not the one that it was.
create or replace function actonce.open(
    p_fleet text, p_rewound bigint, p_force boolean, p_lossless_failover boolean,
    out epoch bigint, out head bigint, out fence bigint
) language plpgsql as $$
declare
    stored actonce.fleets;
    history text := actonce.history();
    micros bigint := extract(epoch from clock_timestamp()) * 1000000;
begin
    -- Every worker that attaches asks for the epoch, and need not hold up the fleet's writes for that.
    select f.epoch, c.position, c.fence into epoch, head, fence from actonce.fleets f, actonce.last_commit(p_fleet) c
    where f.fleet = p_fleet and f.history = actonce.history() and f.epoch is distinct from p_rewound and not p_force;
    if found then
        return;
    end if;
    perform actonce.lock(p_fleet);
    insert into actonce.fleets (fleet, epoch, history) values (p_fleet, micros, history) on conflict do nothing;
    if found then
        insert into actonce.commits (fleet, previous, position, fence) values (p_fleet, -1, 0, 0);
    end if;
    select * into stored from actonce.fleets where fleet = p_fleet;
    epoch := stored.epoch;

    -- A failover changes only the timeline, which is the history's last eight characters.
    if p_force or stored.epoch = p_rewound or (
        stored.history <> history and not (p_lossless_failover and left(stored.history, -8) = left(history, -8))
    ) then
        -- Restoring one backup twice must give two epochs: by the clock, or by chance if that was set back.
        epoch := case when micros > stored.epoch then micros else stored.epoch + 1 + (random() * 1e9)::bigint end;
        update actonce.fleets f set epoch = open.epoch, fork_epochs = f.fork_epochs || f.epoch,
            fork_positions = f.fork_positions || (actonce.last_commit(p_fleet)).position
        where f.fleet = p_fleet;
        -- A replica may still hold events of streams that the lost history numbered, so new ones must outrank them,
        -- even if the clock was set back.
        perform pg_advisory_xact_lock(hashtext('actonce.streams'), 0);
        perform setval('actonce.streams', greatest(micros, nextval('actonce.streams') + 1000000));
        -- The machine decides what becomes of them. This only brings them before it.
        perform actonce.catch_up(p_fleet, 'infinity');
        update actonce.job_rows set due = least(due, clock_timestamp()) where fleet = p_fleet;
    end if;
    if epoch <> stored.epoch or stored.history <> history then
        update actonce.fleets f set history = actonce.history() where f.fleet = p_fleet;
        perform actonce.touch(p_fleet, null);
    end if;
    select c.position, c.fence into head, fence from actonce.last_commit(p_fleet) c;
end $$;

-- False if the settings have changed since `p_version` was read.
create or replace function actonce.save_settings(
    p_fleet text, p_version bigint, p_settings text, d_device text[], d_labels text[], d_wake text[]
) returns boolean language plpgsql as $$
begin
    perform actonce.lock(p_fleet);
    update actonce.fleets set settings = p_settings, settings_version = p_version + 1
    where fleet = p_fleet and settings_version = p_version;
    if not found then
        return false;
    end if;
    insert into actonce.devices (fleet, device_id, labels, wake)
    select p_fleet, unnest(d_device), unnest(d_labels)::jsonb, unnest(d_wake)
    on conflict (fleet, device_id) do update set labels = excluded.labels, wake = excluded.wake;
    perform actonce.touch(p_fleet, null);
    return true;
end $$;

-- The new stream's ID, or null if the journal is behind what has been heard from it.
create or replace function actonce.attach(
    p_fleet text, p_worker text, p_journal text, p_position bigint, p_capacity bigint, p_replica uuid
) returns bigint language plpgsql as $$
declare
    new_stream bigint := nextval('actonce.streams');
begin
    if exists (
        select from actonce.journal_marks where fleet = p_fleet and journal_id = p_journal and position > p_position
        union all
        select from actonce.commits
        where fleet = p_fleet and previous >= (select caught_up from actonce.last_commit(p_fleet))
            and journal_positions[array_position(journals, p_journal)] > p_position
    ) then
        return null;
    end if;
    insert into actonce.workers as w (fleet, worker_id, journal_id, stream, capacity, replica, attach_time)
    values (p_fleet, p_worker, p_journal, new_stream, p_capacity, p_replica, clock_timestamp())
    on conflict (fleet, worker_id) do update
    set journal_id = p_journal, stream = new_stream, capacity = p_capacity, replica = p_replica,
        attach_time = excluded.attach_time, detach_time = null
    where w.stream < new_stream;
    return new_stream;
end $$;

create or replace function actonce.renew(
    p_replica uuid, p_name text, p_streams bigint[], p_clock_steps bigint,
    out "time" timestamptz, out has_peers boolean, out fleets text[]
) language plpgsql as $$
begin
    insert into actonce.replicas values (p_replica, p_name, clock_timestamp(), p_clock_steps)
    on conflict (replica) do update set seen_time = excluded.seen_time, clock_steps = p_clock_steps;
    -- A stream that is younger than this may have attached after the list was made.
    update actonce.workers set detach_time = clock_timestamp()
    where replica = p_replica and detach_time is null and attach_time < now() - interval '10 seconds'
        and stream not in (select unnest(p_streams));
    has_peers := exists (
        select from actonce.replicas where replica <> p_replica and seen_time > now() - interval '5 seconds'
    );
    fleets := array(select fleet from actonce.fleets);
    "time" := clock_timestamp();
end $$;

-- Epochs, settings, leases and pruning.

-- Creates a fleet if it is new, and starts a new epoch if its database is not the one that it was.
create function actonce.open(
    p_fleet text, p_rewound bigint, p_force boolean, p_lossless_failover boolean,
    out epoch bigint, out head bigint, out fence bigint
) language plpgsql as $$
declare
    stored actonce.fleets;
    history text := actonce.history();
    micros bigint := extract(epoch from clock_timestamp()) * 1000000;
begin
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
        perform actonce.catch_up(p_fleet);
        update actonce.job_rows set due = least(due, clock_timestamp()) where fleet = p_fleet;
    end if;
    if epoch <> stored.epoch or stored.history <> history then
        update actonce.fleets f set history = actonce.history() where f.fleet = p_fleet;
        perform actonce.touch(p_fleet, null);
    end if;
    select c.position, c.fence into head, fence from actonce.last_commit(p_fleet) c;
end $$;

-- False if the settings have changed since `p_version` was read.
create function actonce.save_settings(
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
create function actonce.attach(
    p_fleet text, p_worker text, p_journal text, p_position bigint, p_capacity bigint, p_replica uuid
) returns bigint language plpgsql as $$
declare
    new_stream bigint := nextval('actonce.streams');
begin
    if exists (
        select from actonce.journal_marks where fleet = p_fleet and journal_id = p_journal and position > p_position
        union all
        select from actonce.commits
        where fleet = p_fleet and previous >= (select caught_up from actonce.fleets where fleet = p_fleet)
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

create function actonce.renew(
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

-- Clears away bookkeeping that nobody reads again. True if more is left.
create function actonce.prune_bookkeeping(p_fleet text) returns boolean language plpgsql as $$
begin
    delete from actonce.replicas where seen_time < now() - interval '1 day';
    delete from actonce.commits where fleet = p_fleet and previous <= (
        select max(previous)
        from (select previous, position, time from actonce.commits where fleet = p_fleet order by previous limit 5000) oldest
        where time < now() - interval '10 minutes' and position < (select caught_up from actonce.fleets where fleet = p_fleet)
    );
    return found;
end $$;

-- Walks a few pages of the log that are older than the cutoff. A command whose last transition is among them,
-- and that has ended and needs no review, loses its payloads and audit rows. True if it got any further.
create function actonce.prune_history(p_fleet text, p_cutoff timestamptz) returns boolean language plpgsql
set jit = off as $$
declare
    floor bigint := (select pruned from actonce.fleets where fleet = p_fleet);
    through bigint;
    ids text[];
    numbers bigint[];
    devices text[];
    pages bigint[];
begin
    select max(position) into through
    from (select position, time from actonce.log where fleet = p_fleet and position > floor order by position limit 8) next
    where time < p_cutoff;
    if through is null then
        return false;
    end if;
    perform actonce.lock(p_fleet);

    select array_agg(distinct r.command_id), array_agg(distinct r.number), array_agg(distinct page),
        -- Replicas keep in memory only the commands that have a job.
        array_agg(distinct r.device_id) filter (where r.shelf is not null)
    into ids, numbers, pages, devices
    from actonce.log
    cross join lateral string_to_table(log.entries, E'\n') line
    cross join lateral (
        select * from actonce.records where command_id = line::json ->> 0 and fleet = p_fleet offset 0
    ) r
    cross join lateral unnest(r.positions) page
    where log.fleet = p_fleet and log.position > floor and log.position <= through
        and r.position = log.position and r.done and not r.needs_review;

    if ids is not null then
        perform set_config('actonce.pruning', 'on', true);
        update actonce.commands set pruned = true, params = null, payload = null
        where command_id = any(ids) and fleet = p_fleet;
        -- Those that share a row ended in one page, so they are pruned together.
        update actonce.outcomes set results = null where fleet = p_fleet and last_number = any(numbers);
        update actonce.log set entries = coalesce(actonce.page_without(entries, 0, ids), '')
        where fleet = p_fleet and position = any(pages);
        delete from actonce.log where fleet = p_fleet and position = any(pages) and entries = '';
    end if;
    if devices is not null then
        perform actonce.touch(p_fleet, devices);
    end if;
    update actonce.fleets set pruned = through where fleet = p_fleet;
    return true;
end $$;

-- Forgets some pruned receipts whose dedup retention is over. True if there were any.
create function actonce.forget(p_fleet text) returns boolean language plpgsql set jit = off as $$
declare
    ids text[];
    numbers bigint[];
    devices text[];
begin
    if not exists (select from actonce.commands where pruned and fleet = p_fleet and keep_until < now()) then
        return false;
    end if;
    perform actonce.lock(p_fleet);
    select array_agg(command_id), array_agg(number), array_agg(distinct device_id) into ids, numbers, devices
    from (
        select r.* from (
            select command_id from actonce.commands where pruned and fleet = p_fleet and keep_until < now()
            order by keep_until
        ) over_time
        cross join lateral (
            select * from actonce.records where command_id = over_time.command_id and fleet = p_fleet offset 0
        ) r
        where not r.needs_review and r.shelf is null
        limit 500
    ) gone;
    if ids is null then
        return false;
    end if;
    delete from actonce.commands where joined_to = any(ids) and fleet = p_fleet;
    delete from actonce.commands where command_id = any(ids) and fleet = p_fleet;
    perform actonce.drop_outcomes(p_fleet, numbers);
    delete from actonce.arrivals
    where fleet = p_fleet and span = any(array(select distinct ((number >> 16) - 1) >> 9 from unnest(numbers) number))
        and (
            select number >= actonce.number_after((span + 1) << 9) from actonce.commands c
            where joined_to is null and c.fleet = p_fleet and number >= actonce.number_after(span << 9) order by number limit 1
        ) is not false;
    perform actonce.touch(p_fleet, devices);
    return true;
end $$;

-- One small step. One replica at a time takes it.
create function actonce.prune(p_fleet text, p_retention_micros bigint) returns boolean language plpgsql as $$
declare
    more boolean;
begin
    if not pg_try_advisory_xact_lock(hashtext('actonce.prune'), hashtext(p_fleet)) then
        return false;
    end if;
    if p_retention_micros is not null then
        more := actonce.prune_history(p_fleet, now() - p_retention_micros * interval '1 microsecond');
        if actonce.forget(p_fleet) or more then
            -- The fleet's lock is held, so leave the bookkeeping for a step that does not need it.
            return true;
        end if;
    end if;
    return actonce.prune_bookkeeping(p_fleet);
end $$;

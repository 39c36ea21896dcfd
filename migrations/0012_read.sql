-- The chain of commits, the one call that reads what a batch needs, and pages of devices.

-- Postgres reads this from a file. It cannot change under a session, so each may keep it in its plans.
create or replace function actonce.cluster() returns bigint language plpgsql immutable as $$
begin
    return (pg_control_system()).system_identifier;
end $$;

-- Changes when the database is restored from a dump, recovered to a point in time, or failed over.
create or replace function actonce.history() returns text language plpgsql stable as $$
begin
    return actonce.cluster() || '/' || 'actonce.fleets'::regclass::oid || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8);
end $$;

-- Puts the fleet's writes in one order, which is then the order of the log.
create or replace function actonce.lock(p_fleet text) returns void language plpgsql set lock_timeout = '4s' as $$
begin
    -- A dispatch that could be forgotten could be repeated.
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    perform pg_advisory_xact_lock(hashtext('actonce'), hashtext(p_fleet));
    -- A stricter isolation took its snapshot before the lock. If another had the lock since, this fails and is run again.
    if current_setting('transaction_isolation') <> 'read committed' then
        update actonce.fleets set epoch = epoch where fleet = p_fleet;
    end if;
end $$;

-- Takes the same lock, if it is free and the settings ask nothing more.
create or replace function actonce.try_lock(p_fleet text) returns boolean language sql
return current_setting('synchronous_commit') <> 'off' and current_setting('transaction_isolation') = 'read committed'
    and pg_try_advisory_xact_lock(hashtext('actonce'), hashtext(p_fleet));

-- Makes what others know of these devices stale; of all devices, if null. Call it under the lock.
-- After a restore that is left to actonce.open: a position taken before then would hide where the histories fork.
create or replace function actonce.touch(p_fleet text, p_devices text[]) returns void language sql as $$
    insert into actonce.commits (fleet, previous, position, fence, caught_up, pruned, devices)
    select fleet, position, position + 1, fence, caught_up, pruned, p_devices from actonce.last_commit(p_fleet)
    where exists (select from actonce.fleets f where f.fleet = p_fleet and f.history = actonce.history())
$$;

-- What the commits after a position did. `complete` is false when some of them are gone, or there are too many.
create or replace function actonce.news(
    p_fleet text, p_after bigint, p_head bigint, p_own uuid,
    out complete boolean, out barrier boolean, out due timestamptz, out touched text[]
) language plpgsql stable as $$
begin
    select p_head - p_after <= 1024 and min(c.previous) is not distinct from p_after,
        coalesce(bool_or(c.devices is null), false), min(c.due)
    into complete, barrier, due
    from (select * from actonce.commits where fleet = p_fleet and previous >= p_after order by previous limit 1024) c;
    touched := array(
        select distinct unnest(devices) from actonce.commits
        where complete and fleet = p_fleet and previous >= p_after and previous < p_head
            and (batch = p_own) is not true
    );
end $$;

-- A JSON array. json_build_array would take twice as long.
create or replace function actonce.device_text(labels jsonb, wake text, servings jsonb, memory text) returns text language sql stable
return '[' || labels::text || ',' || coalesce(to_json(wake)::text, 'null') || ',' || servings::text || ',' || memory || ']';

-- A row of actonce.read. Those that are not commands use `key`, `number`, `create_time` and `params`.
create type actonce.reading as (
    kind text, key text, claim bytea,
    command_id text, number bigint, create_time timestamptz, fingerprint bytea, device_id text, type text,
    correlation_id text, intent_key text, intent_round integer, labels text, terms bytea, params text, payload bytea,
    abridged boolean, status bytea, positions bigint[], result text, shelf text, due timestamptz
);

create or replace function actonce.note(p_kind text, p_key text, p_number bigint, p_time timestamptz, p_text text)
returns setof actonce.reading language sql immutable as $$
    select p_kind, p_key, null::bytea, null, p_number, p_time, null::bytea, null, null, null, null, null::integer,
        null, null::bytea, p_text, null::bytea, null::boolean, null::bytea, null::bigint[], null, null, null::timestamptz
$$;

create or replace function actonce.record(p_kind text, p_key text, p_claim bytea, p_fleet text, p_id text)
returns setof actonce.reading language sql stable as $$
    select p_kind, p_key, p_claim, command_id, number, create_time, fingerprint, device_id, type, correlation_id,
        intent_key, intent_round, labels::text, terms, params, payload, size is null, status, positions, result, shelf, due
    from actonce.records left join lateral actonce.body(fleet, number) on true
    where command_id = p_id and fleet = p_fleet
    offset 0
$$;

-- The commands that these IDs lead to.
create or replace function actonce.claims(p_fleet text, p_ids text[]) returns setof actonce.reading language plpgsql stable
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
begin
    return query
    select r.* from (select unnest(p_ids) as id) wanted
    cross join lateral (
        select joined_to, fingerprint from actonce.commands where command_id = wanted.id and fleet = p_fleet offset 0
    ) claim
    cross join lateral actonce.record('id', wanted.id, claim.fingerprint, p_fleet, coalesce(claim.joined_to, wanted.id)) r;
end $$;

-- Being stable, it sees one snapshot throughout.
create or replace function actonce.read(
    p_fleet text, p_epoch bigint, p_after bigint, p_own uuid, p_with_pages boolean,
    p_missing text[], p_cached text[], p_ids text[], p_intents text[], p_front integer, p_front_bytes integer
) returns setof actonce.reading language plpgsql stable
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
declare
    head actonce.commits := actonce.last_commit(p_fleet);
    wanted text[] := p_missing;
    recent bigint := actonce.number_after(head.caught_up);
    news record;
begin
    perform from actonce.fleets where fleet = p_fleet and epoch = p_epoch and history = actonce.history();
    if not found or head.position < p_after then
        return query select * from actonce.note('rewound', null, coalesce(head.position, 0), clock_timestamp(), null);
        return;
    end if;

    if head.position > p_after then
        news := actonce.news(p_fleet, p_after, head.position, p_own);
        return query select * from actonce.note('news', null, null, news.due, to_json(news)::text);
        if news.barrier or not news.complete then
            wanted := wanted || p_cached;
        elsif cardinality(p_cached) > 0 then
            wanted := wanted || array(select unnest(p_cached) intersect select unnest(news.touched) collate "default");
        end if;
        if p_with_pages and news.complete then
            return query
            select n.* from actonce.log cross join lateral actonce.note('page', null, log.position, null, log.entries) n
            where log.fleet = p_fleet and log.position > p_after order by log.position;
        end if;
    end if;

    if cardinality(wanted) > 0 then
        return query
        select n.* from (select unnest(wanted) as id) device
        left join lateral (
            select actonce.device_text(labels, wake, servings, memory) as stored
            from actonce.devices where fleet = p_fleet and device_id = device.id offset 0
        ) d on true
        cross join lateral actonce.note('device', device.id, null, null, d.stored) n;

        return query
        with job as materialized (
            select j.* from (select unnest(wanted) as id) device
            cross join lateral (
                select device_id, command_id, lane, type, shelf, priority, number,
                    shelf = 'active' or (
                        shelf = 'waiting' and row_number() over queue <= p_front
                        and sum(body_bytes) over queue - body_bytes <= p_front_bytes
                    ) as in_view
                from actonce.job_rows where device_id = device.id and fleet = p_fleet
                window queue as (partition by lane, shelf order by priority desc, number rows unbounded preceding)
            ) j
        )
        select r.* from job cross join lateral actonce.record('job', job.device_id, null, p_fleet, job.command_id) r
        where job.in_view
        union all
        select r.* from (select unnest(wanted) as id) device
        cross join lateral (
            -- These may have no row of their own yet. One that has comes twice, which does no harm.
            select command_id from actonce.records
            where device_id = device.id and fleet = p_fleet and number >= recent and shelf = 'active' offset 0
        ) first_job
        cross join lateral actonce.record('job', device.id, null, p_fleet, first_job.command_id) r
        union all
        select n.* from (
            select device_id,
                json_build_array(lane, type, shelf, count(*), min(array[-priority::bigint, number]), max(number))::text
                    as summary
            from job where not in_view group by device_id, lane, type, shelf
        ) rest
        cross join lateral actonce.note('backlog', rest.device_id, null, null, rest.summary) n;
    end if;

    if cardinality(p_ids) > 0 then
        return query select * from actonce.claims(p_fleet, p_ids);
    end if;

    if cardinality(p_intents) > 0 then
        return query
        select r.* from (select unnest(p_intents) as key) intent
        cross join lateral (
            select command_id from actonce.records where intent_key = intent.key and fleet = p_fleet
            order by done and effect = 'none' and not needs_review, intent_round desc limit 1
        ) holder
        cross join lateral actonce.record('intent', intent.key, null, p_fleet, holder.command_id) r;
    end if;

    return query select * from actonce.note('head', head.fence::text, head.position, clock_timestamp(), null);
end $$;

-- A page of devices. Before a new fleet is analysed, the planner would sort all of it for every page.
create or replace function actonce.list_devices(
    p_fleet text, p_after text, p_ids text[], p_labels jsonb, p_limit bigint, p_token_labels jsonb, p_token_starts text[],
    p_presences text[]
) returns table (id text, stored text) language plpgsql stable
set plan_cache_mode = force_custom_plan set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off
as $$
begin
    return query
    select device_id collate "default", actonce.device_text(labels, wake, servings, memory)
    from (
        (select * from actonce.devices where p_ids is null and fleet = p_fleet and device_id > p_after order by device_id)
        union all
        select named.* from unnest(p_ids) wanted
        cross join lateral (select * from actonce.devices where fleet = p_fleet and device_id = wanted offset 0) named
        where p_ids is not null
    ) devices
    where (p_labels = '{}' or labels @> p_labels)
        -- A token's limits, roughly. The caller checks them exactly.
        and (p_token_labels = '{}' or labels @> p_token_labels)
        and (cardinality(p_token_starts) = 0 or device_id ^@ any(p_token_starts))
        -- The presences, roughly too: it leaves out only devices that cannot have one of them.
        and (
            cardinality(p_presences) = 0
            or ('online' = any(p_presences) and servings @> '[{"presence": "online"}]')
            or ('offline' = any(p_presences) and servings @> '[{"presence": "offline"}]')
            or ('unknown' = any(p_presences) and (
                servings -> 0 ->> 'presence' <> 'unknown' and (servings -> 0 -> 'stream')::bigint in (
                    select stream from actonce.roster where fleet = p_fleet and attached
                )
            ) is not true)
        )
    order by devices.device_id
    limit p_limit;
end $$;

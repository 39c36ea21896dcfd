-- The write path: one call to read what a batch needs, and one to store what was decided. Each is a
-- single statement, so it works through a pooler, and a frozen replica holds no lock.

-- Changes when the database is restored from a dump, recovered to a point in time, or failed over.
create function actonce.history() returns text language plpgsql stable as $$
begin
    return (pg_control_system()).system_identifier || '/' || 'actonce.fleets'::regclass::oid
        || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8);
end $$;

create function actonce.last_commit(p_fleet text) returns actonce.commits language plpgsql stable as $$
declare
    last actonce.commits;
begin
    select * into last from actonce.commits where fleet = p_fleet order by previous desc limit 1;
    return last;
end $$;

-- Puts the fleet's writes in one order, which is then the order of the log.
create function actonce.lock(p_fleet text) returns void language plpgsql set lock_timeout = '4s' as $$
begin
    -- A dispatch that could be forgotten could be repeated.
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
    perform pg_advisory_xact_lock(hashtext('actonce'), hashtext(p_fleet));
end $$;

-- Makes what others know of these devices stale; of all devices, if null. Call it under the lock.
-- After a restore that is left to actonce.open: a position taken before then would hide where the histories fork.
create function actonce.touch(p_fleet text, p_devices text[]) returns void language sql as $$
    insert into actonce.commits (fleet, previous, position, fence, devices)
    select fleet, position, position + 1, fence, p_devices from actonce.last_commit(p_fleet)
    where exists (select from actonce.fleets f where f.fleet = p_fleet and f.history = actonce.history())
$$;

-- What the commits after a position did. `complete` is false when some of them are gone, or there are too many.
create function actonce.news(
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

-- A page without the lines whose `p_key` is one of `p_values`. Null if none is left.
create function actonce.page_without(p_page text, p_key text, p_values text[]) returns text language sql immutable
return (
    select string_agg(line, E'\n' order by place)
    from string_to_table(p_page, E'\n') with ordinality lines (line, place)
    where line::json ->> p_key <> all(p_values)
);

-- A row of actonce.read. Those that are not commands use `key`, `number`, `create_time` and `params`.
create type actonce.reading as (
    kind text, key text, claim bytea,
    command_id text, number bigint, create_time timestamptz, fingerprint bytea, device_id text, type text,
    correlation_id text, intent_key text, intent_round integer, labels text, terms bytea, params text, payload bytea,
    abridged boolean, status bytea, positions bigint[], result text, shelf text, due timestamptz
);

create function actonce.note(p_kind text, p_key text, p_number bigint, p_time timestamptz, p_text text)
returns setof actonce.reading language sql immutable as $$
    select p_kind, p_key, null::bytea, null, p_number, p_time, null::bytea, null, null, null, null, null::integer,
        null, null::bytea, p_text, null::bytea, null::boolean, null::bytea, null::bigint[], null, null, null::timestamptz
$$;

create function actonce.record(p_kind text, p_key text, p_claim bytea, p_fleet text, p_id text)
returns setof actonce.reading language sql stable as $$
    select p_kind, p_key, p_claim, command_id, number, create_time, fingerprint, device_id, type, correlation_id,
        intent_key, intent_round, labels::text, terms, params, payload, pruned, status, positions, result, shelf, due
    from actonce.records where command_id = p_id and fleet = p_fleet
    offset 0
$$;

-- The commands that these IDs lead to.
create function actonce.claims(p_fleet text, p_ids text[]) returns setof actonce.reading language plpgsql stable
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
create function actonce.read(
    p_fleet text, p_epoch bigint, p_after bigint, p_own uuid, p_with_pages boolean,
    p_missing text[], p_cached text[], p_ids text[], p_intents text[], p_front integer, p_front_bytes integer
) returns setof actonce.reading language plpgsql stable
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
declare
    head actonce.commits := actonce.last_commit(p_fleet);
    wanted text[] := p_missing;
    recent bigint;
    news record;
begin
    select actonce.number_after(caught_up) into recent
    from actonce.fleets where fleet = p_fleet and epoch = p_epoch and history = actonce.history();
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
            select json_build_array(labels, wake, servings, memory::json)::text as stored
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

-- Stores a batch, without the devices that another commit has touched since `p_after`. Arrays with one
-- prefix are the columns of one list. A negative number or position counts from this commit's first.
create function actonce.write(
    p_fleet text, p_batch uuid, p_epoch bigint, p_after bigint, p_fence bigint, p_due timestamptz,
    p_guarded text[], p_touched text[], p_pages text[],
    -- New commands.
    c_device text[], c_id text[], c_number bigint[], c_create_time timestamptz[], c_keep_until timestamptz[],
    c_fingerprint bytea[], c_type text[], c_correlation text[], c_intent text[], c_round integer[], c_labels text[],
    c_terms bytea[], c_params text[], c_payload bytea[],
    c_first_due timestamptz[], c_first_fence bigint[], c_first_worker text[], c_first_position bigint[],
    c_first_status bytea[],
    -- Joined IDs.
    a_device text[], a_id text[], a_fingerprint bytea[], a_command text[],
    -- The jobs and outcomes that are replaced or gone.
    xj_device text[], xj_number bigint[], xo_device text[], xo_number bigint[],
    -- Jobs.
    j_device text[], j_number bigint[], j_create_time timestamptz[], j_due timestamptz[], j_fence bigint[],
    j_worker text[], j_earlier text[], j_position bigint[], j_priority integer[], j_bytes integer[], j_id text[], j_type text[],
    j_lane text[], j_shelf text[], j_state text[], j_effect text[], j_reason text[], j_status bytea[],
    -- Outcomes.
    o_device text[], o_number bigint[], o_earlier text[], o_position bigint[], o_review boolean[], o_state text[], o_effect text[],
    o_reason text[], o_worker text[], o_status bytea[], o_result text[],
    -- Devices. One without labels is removed.
    d_device text[], d_labels text[], d_wake text[], d_servings text[], d_memory text[],
    -- Journal marks.
    m_journal text[], m_position bigint[],
    out previous bigint, out head bigint, out lost integer[]
) language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
declare
    last actonce.commits;
    news record;
    losers text[] := '{}';
    first_number bigint;
begin
    if cardinality(p_touched) > 0 then
        perform actonce.lock(p_fleet);
    end if;
    last := actonce.last_commit(p_fleet);
    previous := coalesce(last.position, 0);
    head := previous;
    lost := '{}';
    first_number := actonce.number_after(previous);

    if previous < p_after or not exists (
        select from actonce.fleets where fleet = p_fleet and epoch = p_epoch and history = actonce.history()
    ) then
        lost := array(select generate_subscripts(p_guarded, 1));
        return;
    elsif previous > p_after then
        news := actonce.news(p_fleet, p_after, previous, null);
        select coalesce(array_agg(place), '{}'), coalesce(array_agg(device), '{}') into lost, losers
        from unnest(p_guarded) with ordinality guarded (device, place)
        where news.barrier or not news.complete or device in (select unnest(news.touched));
        if cardinality(lost) > 0 then
            p_touched := array(select unnest(p_touched) except select unnest(losers));
            p_pages := array(select actonce.page_without(page, 'device_id', losers) from unnest(p_pages) page);
        end if;
    end if;

    if cardinality(p_touched) = 0 then
        return;
    end if;

    -- A plain insert: if another device has claimed an ID or a key, the batch fails and is decided again.
    if cardinality(c_id) > 0 then
        insert into actonce.commands (
            fleet, device_id, command_id, number, create_time, keep_until, fingerprint, type, correlation_id,
            intent_key, intent_round, labels, terms, params, payload,
            first_due, first_fence, first_worker_id, first_position, first_status
        )
        select p_fleet, * from (
            select unnest(c_device) as device, unnest(c_id), first_number - 1 - unnest(c_number), unnest(c_create_time),
                unnest(c_keep_until), unnest(c_fingerprint), unnest(c_type), unnest(c_correlation), unnest(c_intent),
                unnest(c_round), unnest(c_labels)::jsonb, unnest(c_terms), unnest(c_params), unnest(c_payload),
                unnest(c_first_due), unnest(c_first_fence), unnest(c_first_worker), previous - unnest(c_first_position),
                unnest(c_first_status)
        ) c where device <> all(losers);
    end if;
    if cardinality(a_id) > 0 then
        insert into actonce.commands (fleet, command_id, fingerprint, joined_to)
        select p_fleet, id, fingerprint, command
        from unnest(a_device, a_id, a_fingerprint, a_command) a (device, id, fingerprint, command)
        where device <> all(losers);
    end if;

    if cardinality(xj_number) > 0 then
        delete from actonce.job_rows where ctid = any(array(
            select found.ctid from (select unnest(xj_device) as device, unnest(xj_number) as number) x
            cross join lateral (
                select ctid from actonce.job_rows j where j.device_id = x.device and j.fleet = p_fleet and j.number = x.number
                offset 0
            ) found
            where x.device <> all(losers)
        ));
    end if;
    if cardinality(j_number) > 0 then
        insert into actonce.job_rows
        select device, p_fleet, case when number < 0 then first_number - 1 - number else number end, create_time, due,
            fence, worker, earlier::bigint[], case when page < 0 then previous - page else page end, priority, bytes, id,
            type, lane, shelf, state, effect, reason, status
        from (
            select unnest(j_device) as device, unnest(j_number) as number, unnest(j_create_time) as create_time,
                unnest(j_due) as due, unnest(j_fence) as fence, unnest(j_worker) as worker, unnest(j_earlier) as earlier,
                unnest(j_position) as page, unnest(j_priority) as priority, unnest(j_bytes) as bytes, unnest(j_id) as id,
                unnest(j_type) as type, unnest(j_lane) as lane, unnest(j_shelf) as shelf, unnest(j_state) as state,
                unnest(j_effect) as effect, unnest(j_reason) as reason, unnest(j_status) as status
        ) j
        where device <> all(losers);
    end if;

    if cardinality(xo_number) > 0 then
        delete from actonce.outcomes where ctid = any(array(
            select (select ctid from actonce.outcomes o where o.fleet = p_fleet and o.number = x.number)
            from unnest(xo_device, xo_number) x (device, number) where x.device <> all(losers)
        ));
    end if;
    if cardinality(o_number) > 0 then
        insert into actonce.outcomes
        select p_fleet, case when number < 0 then first_number - 1 - number else number end,
            case when page < 0 then previous - page else page end, review, state, effect, reason, worker,
            earlier::bigint[], status, result
        from (
            select unnest(o_device), unnest(o_number), unnest(o_position), unnest(o_review), unnest(o_state),
                unnest(o_effect), unnest(o_reason), unnest(o_worker), unnest(o_earlier), unnest(o_status), unnest(o_result)
        ) o (device, number, page, review, state, effect, reason, worker, earlier, status, result)
        where device <> all(losers);
    end if;

    if cardinality(d_device) > 0 then
        insert into actonce.devices (fleet, device_id, labels, wake, servings, memory)
        select p_fleet, device, labels::jsonb, wake, servings::jsonb, memory
        from unnest(d_device, d_labels, d_wake, d_servings, d_memory) d (device, labels, wake, servings, memory)
        where labels is not null and device <> all(losers)
        on conflict (fleet, device_id) do update
        set labels = excluded.labels, wake = excluded.wake, servings = excluded.servings, memory = excluded.memory;
    end if;
    if array_position(d_labels, null) is not null then
        delete from actonce.devices where fleet = p_fleet and device_id = any(array(
            select device from unnest(d_device, d_labels) d (device, labels) where labels is null and device <> all(losers)
        ));
    end if;

    if cardinality(p_pages) > 0 then
        insert into actonce.log (fleet, position, entries)
        select p_fleet, previous + place, page
        from (select unnest(p_pages) as page, generate_subscripts(p_pages, 1) as place) pages where page is not null;
    end if;
    head := previous + greatest(cardinality(p_pages), 1);
    insert into actonce.commits (fleet, previous, position, fence, due, batch, devices, lost, journals, journal_positions)
    values (p_fleet, previous, head, greatest(last.fence, p_fence), p_due, p_batch, p_touched, lost, m_journal, m_position);
end $$;

-- What became of a write whose reply was lost. If it is not there, the barrier sees that it never will be.
create function actonce.settle(p_fleet text, p_batch uuid, p_epoch bigint, p_after bigint)
returns table (previous bigint, head bigint, lost integer[]) language plpgsql as $$
begin
    perform actonce.lock(p_fleet);
    return query
    select c.previous, c.position, c.lost from actonce.commits c
    where c.fleet = p_fleet and c.previous >= p_after and c.batch = p_batch;
    if found then
        return;
    end if;
    if not exists (select from actonce.commits c where c.fleet = p_fleet and p_after in (c.previous, c.position))
        or not exists (select from actonce.fleets where fleet = p_fleet and epoch = p_epoch and history = actonce.history())
    then
        raise exception 'The log no longer reaches back to the write.';
    end if;
    perform actonce.touch(p_fleet, null);
end $$;

-- Writes the rows that commits put off: those of jobs that are still out, and the journals' marks.
create function actonce.catch_up(p_fleet text) returns void language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set enable_sort = on
set jit = off
as $$
declare
    since bigint := (select caught_up from actonce.fleets where fleet = p_fleet);
begin
    if since >= (actonce.last_commit(p_fleet)).position then
        return;
    end if;
    perform actonce.lock(p_fleet);
    since := (select caught_up from actonce.fleets where fleet = p_fleet);

    insert into actonce.job_rows
    select job.* from (
        select number from actonce.commands
        where joined_to is null and fleet = p_fleet and number >= actonce.number_after(since) and first_status is not null
        except
        select number from actonce.outcomes where fleet = p_fleet and number >= actonce.number_after(since)
    ) unfinished
    cross join lateral (select * from actonce.first_jobs where fleet = p_fleet and number = unfinished.number offset 0) job;

    insert into actonce.journal_marks as mark
    select p_fleet, journal_id, max(reached)
    from actonce.commits, unnest(journals, journal_positions) heard (journal_id, reached)
    where fleet = p_fleet and previous >= since group by journal_id
    on conflict (fleet, journal_id) do update set position = greatest(mark.position, excluded.position);

    update actonce.fleets set caught_up = (actonce.last_commit(p_fleet)).position where fleet = p_fleet;
end $$;

create function actonce.due(p_fleet text, p_from timestamptz, p_until timestamptz, p_limit integer)
returns table (due timestamptz, device_id text, command_id text) language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off
as $$
begin
    perform actonce.catch_up(p_fleet);
    return query
    select j.due, j.device_id, j.command_id from actonce.job_rows j
    where j.fleet = p_fleet and j.due between p_from and p_until order by j.due limit p_limit;
end $$;

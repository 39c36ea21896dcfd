-- Storing a batch. It is a single statement, so it works through a pooler and a frozen replica holds no lock:
-- actonce.write, and in its select list one function for each list that the batch has. Arrays with one prefix
-- are the columns of one list. A negative number or position counts from this commit's first.

-- A page without the lines whose `p_field` is one of `p_values`. Null if none is left.
create or replace function actonce.page_without(p_page text, p_field integer, p_values text[]) returns text language sql immutable
return (
    select string_agg(line, E'\n' order by place)
    from string_to_table(p_page, E'\n') with ordinality lines (line, place)
    where line::json ->> p_field not in (select unnest(p_values))
);

create or replace function actonce.number_of(p_number bigint, p_previous bigint) returns bigint language sql immutable
return case when p_number < 0 then actonce.number_after(p_previous) - 1 - p_number else p_number end;

create or replace function actonce.position_of(p_position bigint, p_previous bigint) returns bigint language sql immutable
return case when p_position < 0 then p_previous - p_position else p_position end;

-- Adds a commit and its pages to the log, without the devices that another commit has touched since `p_after`.
-- Those are its `losers`. They are null if nothing is to be stored, and the lists' strict functions then do not run.
-- A first job has no row yet if its number is `recent` or above.
create or replace function actonce.write(
    p_fleet text, p_batch uuid, p_epoch bigint, p_after bigint, p_fence bigint, p_due timestamptz,
    p_earliest timestamptz, p_latest timestamptz, p_first_jobs integer[], p_touched text[], p_unchanged text[],
    p_pages text[], m_journal text[], m_position bigint[],
    out previous bigint, out head bigint, out lost integer[], out losers text[], out recent bigint
) language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
declare
    last record;
    news record;
    racers text[] := '{}';
begin
    -- Each query here costs about as much as storing five commands, and an expression next to nothing.
    if cardinality(p_touched) > 0 and not actonce.try_lock(p_fleet) then
        perform actonce.lock(p_fleet);
    end if;
    select link.*, f.epoch, f.history into last from actonce.fleets f, (
        select position, fence, caught_up, pruned from actonce.commits c where fleet = p_fleet order by c.previous desc limit 1
    ) link where f.fleet = p_fleet;
    recent := actonce.number_after(last.caught_up);
    previous := coalesce(last.position, 0);
    head := previous;
    lost := '{}';

    if not found or previous < p_after or last.epoch <> p_epoch or last.history <> actonce.history() then
        lost := array(select generate_subscripts(p_touched || p_unchanged, 1));
        return;
    elsif previous > p_after then
        news := actonce.news(p_fleet, p_after, previous, null);
        select coalesce(array_agg(place), '{}'), coalesce(array_agg(device), '{}') into lost, racers
        from unnest(p_touched || p_unchanged) with ordinality guarded (device, place)
        where news.barrier or not news.complete or device in (select unnest(news.touched));
        if cardinality(lost) > 0 then
            p_touched := array(select unnest(p_touched) except select unnest(racers));
            p_pages := array(select actonce.page_without(page, 1, racers) from unnest(p_pages) page);
        end if;
    end if;

    if cardinality(p_touched) = 0 then
        return;
    end if;
    losers := racers;
    for place in 1..cardinality(p_pages) loop
        continue when p_pages[place] is null;
        insert into actonce.log (fleet, position, entries) values (p_fleet, previous + place, p_pages[place]);
    end loop;
    head := previous + greatest(cardinality(p_pages), 1);
    insert into actonce.commits (
        fleet, previous, position, fence, due, batch, devices, lost, journals, journal_positions,
        earliest, latest, first_jobs, caught_up, pruned
    ) values (
        p_fleet, previous, head, greatest(last.fence, p_fence), p_due, p_batch, p_touched, lost, m_journal, m_position,
        p_earliest, p_latest, p_first_jobs, last.caught_up, last.pruned
    );
end $$;

-- A plain insert: if another device has claimed an ID or a key, the batch fails and is decided again.
-- What neighbours have in common is sent once, as their kin. Those whose bodies are in one run have no gap between them.
create or replace function actonce.add_commands(
    p_fleet text, p_previous bigint, p_losers text[],
    c_device text[], c_id text[], c_number bigint[], c_kin integer[], c_fingerprint bytea[], c_first_fence bigint[],
    c_first_status bytea[], c_run integer[], c_size integer[], c_params text[], c_payload bytea[],
    k_create_time timestamptz[], k_keep_until timestamptz[], k_type text[], k_correlation text[], k_intent text[],
    k_round integer[], k_labels text[], k_terms bytea[], k_first_due timestamptz[], k_first_worker text[],
    k_first_position bigint[]
) returns void language plpgsql strict set plan_cache_mode = force_generic_plan set enable_sort = off set jit = off as $$
begin
    insert into actonce.commands (
        fleet, device_id, command_id, number, fingerprint, first_fence, first_status,
        create_time, keep_until, type, correlation_id, intent_key, intent_round, labels, terms,
        first_due, first_worker_id, first_position
    )
    select p_fleet, c_device[c], c_id[c], actonce.number_of(c_number[c], p_previous), c_fingerprint[c],
        c_first_fence[c], c_first_status[c],
        k_create_time[k], k_keep_until[k], k_type[k], k_correlation[k], k_intent[k], k_round[k], k_labels[k]::jsonb,
        k_terms[k], k_first_due[k], k_first_worker[k], actonce.position_of(k_first_position[k], p_previous)
    from (select generate_subscripts(c_kin, 1), unnest(c_kin)) places (c, k)
    where c_device[c] <> all(p_losers);

    insert into actonce.bodies
    select p_fleet, actonce.number_of(c_number[min(c)], p_previous), actonce.number_of(c_number[max(c)], p_previous),
        array_agg(c_size[c]), array_agg(c_params[c]), array_agg(c_payload[c])
    from (select generate_subscripts(c_run, 1), unnest(c_run)) places (c, run)
    where c_device[c] <> all(p_losers)
    -- A loser would leave a gap in its run.
    group by run, case when cardinality(p_losers) > 0 then c end;
end $$;

create or replace function actonce.add_joins(
    p_fleet text, p_previous bigint, p_losers text[], a_device text[], a_id text[], a_fingerprint bytea[], a_command text[]
) returns void language plpgsql strict as $$
begin
    insert into actonce.commands (fleet, command_id, fingerprint, joined_to)
    select p_fleet, id, fingerprint, command
    from unnest(a_device, a_id, a_fingerprint, a_command) a (device, id, fingerprint, command)
    where device <> all(p_losers);
end $$;

create or replace function actonce.drop_job_rows(
    p_fleet text, p_recent bigint, p_losers text[], x_device text[], x_number bigint[], x_is_first boolean[]
) returns void language plpgsql strict
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
begin
    if true = all(x_is_first) and p_recent <= all(x_number) then
        return;
    end if;
    delete from actonce.job_rows where ctid = any(array(
        select (select ctid from actonce.job_rows j where j.device_id = x.device and j.fleet = p_fleet and j.number = x.number)
        from (select unnest(x_device), unnest(x_number), unnest(x_is_first)) x (device, number, is_first)
        where not (x.is_first and x.number >= p_recent) and x.device <> all(p_losers)
    ));
end $$;

create or replace function actonce.replace_jobs(
    p_fleet text, p_previous bigint, p_recent bigint, p_losers text[],
    x_device text[], x_number bigint[], x_is_first boolean[],
    j_device text[], j_number bigint[], j_create_time timestamptz[], j_due timestamptz[], j_fence bigint[],
    j_worker text[], j_earlier text[], j_position bigint[], j_priority integer[], j_bytes integer[], j_id text[],
    j_type text[], j_lane text[], j_shelf text[], j_state text[], j_effect text[], j_reason text[], j_status bytea[]
) returns void language plpgsql strict set plan_cache_mode = force_generic_plan as $$
begin
    if cardinality(x_number) > 0 then
        perform actonce.drop_job_rows(p_fleet, p_recent, p_losers, x_device, x_number, x_is_first);
    end if;
    insert into actonce.job_rows
    select j_device[j], p_fleet, actonce.number_of(j_number[j], p_previous), j_create_time[j], j_due[j], j_fence[j],
        j_worker[j], j_earlier[j]::bigint[], actonce.position_of(j_position[j], p_previous), j_priority[j], j_bytes[j],
        j_id[j], j_type[j], j_lane[j], j_shelf[j], j_state[j], j_effect[j], j_reason[j], j_status[j]
    from (select generate_subscripts(j_number, 1)) places (j)
    where j_device[j] <> all(p_losers);
end $$;

-- Those that shared a row with one of these get a row each.
create or replace function actonce.drop_outcomes(p_fleet text, p_numbers bigint[]) returns void language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
begin
    with gone as (
        delete from actonce.outcomes where ctid = any(array(
            select (
                select ctid from actonce.outcomes o where o.fleet = p_fleet and o.last_number between number and number + 31
                order by o.last_number limit 1
            )
            from unnest(p_numbers) number
        ))
        returning *
    )
    insert into actonce.outcomes
    select fleet, number, number, position, needs_review, state, effect, reason, worker_id, earlier,
        array[statuses[number - first_number + 1]], array[results[number - first_number + 1]]
    from gone, generate_series(first_number, last_number) number
    where number not in (select unnest(p_numbers));
end $$;

-- The outcomes come in the order of their numbers, and those of one run have no gap between them.
create or replace function actonce.replace_outcomes(
    p_fleet text, p_previous bigint, p_losers text[], x_device text[], x_number bigint[],
    o_device text[], o_number bigint[], o_run integer[], o_status bytea[], o_result text[],
    r_position bigint[], r_review boolean[], r_state text[], r_effect text[], r_reason text[], r_worker text[],
    r_earlier text[]
) returns void language plpgsql strict set plan_cache_mode = force_generic_plan set enable_sort = off set jit = off as $$
begin
    if cardinality(x_number) > 0 then
        perform actonce.drop_outcomes(
            p_fleet, array(select number from unnest(x_device, x_number) x (device, number) where device <> all(p_losers))
        );
    end if;
    insert into actonce.outcomes
    select p_fleet, actonce.number_of(o_number[min(o)], p_previous), actonce.number_of(o_number[max(o)], p_previous),
        actonce.position_of(r_position[r], p_previous), r_review[r], r_state[r], r_effect[r], r_reason[r], r_worker[r],
        r_earlier[r]::bigint[], array_agg(o_status[o]), array_agg(o_result[o])
    from (select generate_subscripts(o_run, 1), unnest(o_run)) places (o, r)
    where o_device[o] <> all(p_losers)
    -- A loser would leave a gap in its run.
    group by r, case when cardinality(p_losers) > 0 then o end;
end $$;

-- One without labels is removed.
create or replace function actonce.replace_devices(
    p_fleet text, p_previous bigint, p_losers text[],
    d_device text[], d_labels text[], d_wake text[], d_servings text[], d_memory text[]
) returns void language plpgsql strict
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
begin
    insert into actonce.devices (fleet, device_id, labels, wake, servings, memory)
    select p_fleet, device, labels::jsonb, wake, servings::jsonb, memory
    from unnest(d_device, d_labels, d_wake, d_servings, d_memory) d (device, labels, wake, servings, memory)
    where labels is not null and device <> all(p_losers)
    on conflict (fleet, device_id) do update
    set labels = excluded.labels, wake = excluded.wake, servings = excluded.servings, memory = excluded.memory;
    if array_position(d_labels, null) is not null then
        delete from actonce.devices where fleet = p_fleet and device_id = any(array(
            select device from unnest(d_device, d_labels) d (device, labels) where labels is null and device <> all(p_losers)
        ));
    end if;
end $$;

-- What became of a write whose reply was lost. If it is not there, the barrier sees that it never will be.
create or replace function actonce.settle(p_fleet text, p_batch uuid, p_epoch bigint, p_after bigint)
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

-- Writes the rows that commits put off: jobs that are still out, journals' marks, and arrivals. Afterwards every job
-- that is due by `p_until` has a row. A sweep looks a second ahead, so this leaves the last half second's commits,
-- most of whose jobs will end without one.
create or replace function actonce.catch_up(p_fleet text, p_until timestamptz) returns void language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set enable_sort = on
set jit = off
as $$
declare
    last actonce.commits := actonce.last_commit(p_fleet);
    since bigint;
    through bigint;
begin
    select max(position) into through from actonce.commits
    where fleet = p_fleet and previous >= last.caught_up and least(due, time + interval '1.5 seconds') <= p_until;
    if through is null then
        return;
    end if;
    perform actonce.lock(p_fleet);
    last := actonce.last_commit(p_fleet);
    since := last.caught_up;
    if since >= through then
        return;
    end if;

    insert into actonce.job_rows
    select job.* from (
        select actonce.number_after(previous) + unnest(first_jobs) as number
        from actonce.commits where fleet = p_fleet and previous >= since and previous < through
        except
        select generate_series(first_number, last_number)
        from actonce.outcomes
        where fleet = p_fleet and last_number >= actonce.number_after(since) and last_number < actonce.number_after(through)
    ) unfinished
    cross join lateral (select * from actonce.first_jobs where fleet = p_fleet and number = unfinished.number offset 0) job;

    insert into actonce.journal_marks as mark
    select p_fleet, journal_id, max(reached)
    from actonce.commits, unnest(journals, journal_positions) heard (journal_id, reached)
    where fleet = p_fleet and previous >= since and previous < through group by journal_id
    on conflict (fleet, journal_id) do update set position = greatest(mark.position, excluded.position);

    insert into actonce.arrivals as known
    select p_fleet, previous >> 9, min(earliest), max(latest) from actonce.commits
    where fleet = p_fleet and previous >= since and previous < through and earliest is not null group by 2
    on conflict (fleet, span) do update
    set earliest = least(known.earliest, excluded.earliest), latest = greatest(known.latest, excluded.latest);

    update actonce.commits set caught_up = through where fleet = p_fleet and previous = last.previous;
end $$;

create or replace function actonce.due(p_fleet text, p_from timestamptz, p_until timestamptz, p_limit integer)
returns table (due timestamptz, device_id text, command_id text) language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off
as $$
begin
    perform actonce.catch_up(p_fleet, p_until);
    return query
    select j.due, j.device_id, j.command_id from actonce.job_rows j
    where j.fleet = p_fleet and j.due between p_from and p_until order by j.due limit p_limit;
end $$;

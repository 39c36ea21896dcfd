-- Pruning history, and then forgetting receipts.

-- The commands that ended in these pages of the log, and need no review.
create or replace function actonce.ended(p_fleet text, p_after bigint, p_through bigint)
returns table (command_id text, device_id text, number bigint, keep_until timestamptz, pages bigint[])
language sql stable as $$
    select c.*, o.earlier || o.position from actonce.outcomes o
    cross join lateral (
        select command_id, device_id, number, keep_until from actonce.commands
        where joined_to is null and fleet = p_fleet and number between o.first_number and o.last_number offset 0
    ) c
    where o.fleet = p_fleet and o.position > p_after and o.position <= p_through and not o.needs_review
$$;

-- Their numbers, and a version that changes whenever one of them or its job does.
create or replace function actonce.ended_numbers(p_fleet text, p_after bigint, p_through bigint)
returns table (numbers int8multirange, total bigint, version bigint[]) language sql stable as $$
    select range_agg(int8range(first_number, last_number, '[]')), sum(last_number - first_number + 1),
        array_agg(xmin::text::bigint order by last_number)
    from actonce.outcomes where fleet = p_fleet and position > p_after and position <= p_through and not needs_review
$$;

-- Gives how many of them had one. Those that shared a row with one of these get a row each.
create or replace function actonce.drop_bodies(p_fleet text, p_numbers int8multirange, out dropped bigint)
language plpgsql as $$
begin
    with gone as (
        delete from actonce.bodies where ctid = any(array(
            select b.ctid from unnest(p_numbers) span cross join lateral (
                select ctid from actonce.bodies
                where fleet = p_fleet and last_number between lower(span) and upper(span) + 30
                    and first_number < upper(span) offset 0
            ) b
        ))
        returning *
    ), spared as (
        insert into actonce.bodies
        select fleet, number, number, array[sizes[place]], array[params[place]], array[payloads[place]]
        from gone, generate_series(first_number, last_number) with ordinality numbers (number, place)
        where not p_numbers @> int8range(first_number, last_number, '[]') and not p_numbers @> number
        returning first_number
    )
    select coalesce(sum(cardinality(sizes)), 0) - (select count(*) from spared) into dropped from gone;
end $$;

-- `p_all_there` says that the page has an entry of each. If it has no more, none needs to be parsed.
create or replace function actonce.drop_entries(p_fleet text, p_position bigint, p_ids text[], p_all_there boolean)
returns void language plpgsql as $$
declare
    rest text := (
        select actonce.page_without(entries, 0, p_ids) from actonce.log
        where fleet = p_fleet and position = p_position
            and not (p_all_there and cardinality(string_to_array(entries, E'\n')) = cardinality(p_ids))
    );
begin
    if rest is null then
        delete from actonce.log where fleet = p_fleet and position = p_position;
    else
        update actonce.log set entries = rest where fleet = p_fleet and position = p_position;
    end if;
end $$;

-- Walks a few pages of the log that are older than the cutoff. A command whose last transition is among them,
-- and that has ended and needs no review, loses its body, result and audit rows. True if more may be due.
-- Nothing else changes bodies or the log, so it needs the fleet's lock only at the end.
create or replace function actonce.prune_history(p_fleet text, p_cutoff timestamptz) returns boolean language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
declare
    floor bigint := (actonce.last_commit(p_fleet)).pruned;
    through bigint;
    is_full boolean;
    chosen record;
    is_first_time boolean;
    devices text[];
begin
    select max(position), count(*) = 64 into through, is_full
    from (select position, time from actonce.log where fleet = p_fleet and position > floor order by position limit 64) next
    where time < p_cutoff;
    if through is null then
        return false;
    end if;
    -- A stricter isolation fails if another has had the lock since its snapshot, which by the end one would have.
    if current_setting('transaction_isolation') <> 'read committed' then
        perform actonce.lock(p_fleet);
    end if;
    select * into chosen from actonce.ended_numbers(p_fleet, floor, through);

    perform set_config('actonce.pruning', 'on', true);
    -- A late report can bring a pruned command back here, with pages that no longer have it.
    is_first_time := actonce.drop_bodies(p_fleet, chosen.numbers) = chosen.total;
    perform actonce.drop_entries(p_fleet, page, array_agg(command_id), is_first_time)
    from actonce.ended(p_fleet, floor, through), unnest(pages) page group by page;

    insert into actonce.to_forget (fleet, due, numbers)
    select p_fleet, max(keep_until), array_agg(number) from actonce.ended(p_fleet, floor, through)
    group by date_bin('1 minute', keep_until, 'epoch'), pages[cardinality(pages)] >> 4;

    -- Replicas keep in memory only the commands that have a job.
    select array_agg(distinct device_id) into devices from actonce.ended(p_fleet, floor, through) e
    where exists (
        select from actonce.job_rows j where j.device_id = e.device_id and j.fleet = p_fleet and j.number = e.number offset 0
    );

    perform actonce.lock(p_fleet);
    if chosen.version is distinct from (select version from actonce.ended_numbers(p_fleet, floor, through)) then
        raise serialization_failure using message = 'A command changed while it was being pruned.';
    end if;
    update actonce.outcomes set results = null
    where fleet = p_fleet and position > floor and position <= through and not needs_review
        and cardinality(array_remove(results, null)) > 0;
    update actonce.commits set pruned = through
    where fleet = p_fleet and previous = (select previous from actonce.last_commit(p_fleet));
    if devices is not null then
        perform actonce.touch(p_fleet, devices);
    end if;
    return is_full;
end $$;

-- Forgets some pruned receipts whose dedup retention is over. True if any were due.
create or replace function actonce.forget(p_fleet text) returns boolean language plpgsql
set plan_cache_mode = force_custom_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
declare
    due_now bigint[];
    floor bigint;
    gone record;
begin
    delete from actonce.to_forget where ctid = (
        select ctid from actonce.to_forget where fleet = p_fleet and due < now() order by due limit 1
    ) returning numbers into due_now;
    if not found then
        return false;
    end if;
    perform actonce.lock(p_fleet);
    floor := (actonce.last_commit(p_fleet)).pruned;

    with due as (
        select r.* from unnest(due_now) wanted cross join lateral (
            select command_id, device_id, number, keep_until, shelf is null and keep_until < now() as is_over
            from actonce.records
            where joined_to is null and fleet = p_fleet and number = wanted
                -- One that has moved since is put on the list again when it is next pruned.
                and position <= floor and not needs_review
            offset 0
        ) r
    ), later as (
        insert into actonce.to_forget (fleet, due, numbers)
        select p_fleet, greatest(min(keep_until), now() + interval '1 second'), array_agg(number)
        from due where not is_over having count(*) > 0
    )
    select array_agg(command_id) as ids, array_agg(number) as numbers, array_agg(distinct device_id) as devices
    into gone from due where is_over;
    if gone.ids is null then
        return true;
    end if;

    delete from actonce.commands where joined_to = any(gone.ids) and fleet = p_fleet;
    delete from actonce.commands where command_id = any(gone.ids) and fleet = p_fleet;
    perform actonce.drop_outcomes(p_fleet, gone.numbers);
    delete from actonce.arrivals
    where fleet = p_fleet and span = any(array(select distinct ((number >> 16) - 1) >> 9 from unnest(gone.numbers) number))
        and (
            select number >= actonce.number_after((span + 1) << 9) from actonce.commands c
            where joined_to is null and c.fleet = p_fleet and number >= actonce.number_after(span << 9) order by number limit 1
        ) is not false;
    perform actonce.touch(p_fleet, gone.devices);
    return true;
end $$;

-- Clears away bookkeeping that nobody reads again. True if more is left.
create or replace function actonce.prune_bookkeeping(p_fleet text) returns boolean language plpgsql as $$
begin
    delete from actonce.replicas where seen_time < now() - interval '1 day';
    delete from actonce.commits where fleet = p_fleet and previous <= (
        select max(previous)
        from (select previous, position, time from actonce.commits where fleet = p_fleet order by previous limit 5000) oldest
        where time < now() - interval '10 minutes' and position < (select caught_up from actonce.last_commit(p_fleet))
    );
    return found;
end $$;

-- One small step: of the retention, or without one of the bookkeeping. One replica at a time takes it.
create or replace function actonce.prune(p_fleet text, p_retention_micros bigint) returns boolean language plpgsql as $$
begin
    if not pg_try_advisory_xact_lock(hashtext('actonce.prune'), hashtext(p_fleet)) then
        return false;
    end if;
    if p_retention_micros is null then
        return actonce.prune_bookkeeping(p_fleet);
    elsif actonce.forget(p_fleet) then
        return true;
    end if;
    return actonce.prune_history(p_fleet, now() - p_retention_micros * interval '1 microsecond');
end $$;

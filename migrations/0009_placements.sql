-- Which database each fleet lives in. A fleet that began again in another would have forgotten its claimed IDs.

-- One row. A backup keeps it, so a restored database is still the same one.
create table actonce.identity (database uuid primary key);
insert into actonce.identity values (gen_random_uuid());

-- Every database lists its own fleets. A server's main database also lists those that its map puts elsewhere.
create table actonce.placements (
    fleet text collate "C" primary key,
    database uuid not null,
    -- Only for messages.
    database_name text not null,
    -- It lives here by a map, and the main database has agreed.
    is_mapped boolean not null default false
);

-- Places a fleet that has no place yet, and gives the place that stands.
create function actonce.place(p_fleet text, p_database uuid, p_name text)
returns actonce.placements language plpgsql as $$
declare
    placed actonce.placements;
begin
    select * into placed from actonce.placements where fleet = p_fleet;
    if found then
        return placed;
    end if;
    if (select bool_and(is_mapped) from actonce.placements) then
        raise 'it holds only fleets that --fleet-database put there, and % is not one of them, so give the main '
            'database as --database-url', p_fleet;
    end if;
    insert into actonce.placements values (p_fleet, p_database, p_name) on conflict do nothing;
    select * into placed from actonce.placements where fleet = p_fleet;
    return placed;
end $$;

-- All that a fleet stores hangs on one of these two rows, so no server's map can get around this.
create function actonce.require_placement() returns trigger language plpgsql as $$
declare
    here uuid := (select database from actonce.identity);
begin
    if (actonce.place(new.fleet, here, current_database())).database <> here then
        raise 'the fleet % lives in another database, which --fleet-database must name', new.fleet;
    end if;
    return new;
end $$;
create trigger require_placement before insert on actonce.fleets
    for each row execute function actonce.require_placement();
create trigger require_placement before insert on actonce.tokens
    for each row execute function actonce.require_placement();

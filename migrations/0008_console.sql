-- What the console shows and nothing else keeps. No command waits for either table.

-- Counts for the plots. Every replica adds its own, each second, to one row of each span.
create table actonce.tallies (
    fleet text collate "C" not null,
    span_seconds integer not null,
    time timestamptz not null,
    counts bigint[] not null,
    primary key (fleet, span_seconds, time)
) with (fillfactor = 50);

-- Every revision that a command type has had.
create table actonce.type_revisions (
    fleet text collate "C" not null,
    type text collate "C" not null,
    revision integer not null,
    time timestamptz not null default now(),
    definition text not null,
    primary key (fleet, type, revision)
);

create function actonce.keep_type_revisions() returns trigger language plpgsql as $$
begin
    insert into actonce.type_revisions (fleet, type, revision, definition)
    select new.fleet, key, (value ->> 'revision')::integer, value::text
    -- Postgres cannot look inside JSON that has a NUL.
    from json_each(replace(new.settings, E'\\u0000', E'\\ufffd')::json -> 'catalog' -> 'types')
    on conflict do nothing;
    return null;
end $$;
create trigger keep_type_revisions after update of settings on actonce.fleets
    for each row execute function actonce.keep_type_revisions();

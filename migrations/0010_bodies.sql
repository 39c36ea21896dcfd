-- Keeps writes cheap as the data grows. The retention no longer rewrites a command's row and its index entries.

-- Params and payloads, until the retention takes them. Up to 32 small ones that arrived one after another share a row.
create table actonce.bodies (
    fleet text collate "C" not null,
    first_number bigint not null,
    last_number bigint not null,
    -- One for each number.
    sizes integer[] not null,
    params text[] not null,
    payloads bytea[] not null,
    primary key (fleet, last_number)
);
do $$
begin
    alter table actonce.bodies alter params set compression lz4, alter payloads set compression lz4;
exception when feature_not_supported then
    null;
end $$;
insert into actonce.bodies
select fleet, number, number, array[coalesce(octet_length(params), 0) + coalesce(octet_length(payload), 0)],
    array[params], array[payload]
from actonce.commands where joined_to is null and not pruned;

create index outcomes_to_prune on actonce.outcomes (fleet, position) where not needs_review;

-- Correlation IDs are random, so with one range of keys every new command would soon dirty a page of its own. Each
-- 65,536 positions of the log get a range, and a lookup tries them all.
drop index actonce.commands_by_correlation;
create index commands_by_correlation on actonce.commands ((number >> 32), hashtext(correlation_id))
    where correlation_id is not null;

-- No query filters by these, and analysing them sorts every element.
alter table actonce.bodies alter sizes set statistics 0, alter params set statistics 0, alter payloads set statistics 0;
alter table actonce.outcomes alter statuses set statistics 0, alter results set statistics 0;
alter table actonce.commits alter devices set statistics 0, alter first_jobs set statistics 0;

-- Pruned commands, by when their dedup retention is over.
create table actonce.to_forget (
    fleet text collate "C" not null,
    due timestamptz not null,
    serial bigint generated always as identity,
    numbers bigint[] not null,
    primary key (fleet, due, serial)
);
insert into actonce.to_forget (fleet, due, numbers)
select fleet, max(keep_until), array_agg(number) from actonce.commands where pruned
group by fleet, date_trunc('minute', keep_until), number >> 20;

-- Each commit hands these on, and only the last one's count. On the fleet's own row, every write would have to
-- step over all the old versions that a long transaction elsewhere keeps.
alter table actonce.commits
    -- Up to this position, jobs, journals' marks and arrivals are in their own tables.
    add caught_up bigint not null default 0,
    -- Pages of the log up to here may have lost entries to the retention.
    add pruned bigint not null default 0;
update actonce.commits c set caught_up = f.caught_up, pruned = f.pruned from actonce.fleets f
where c.fleet = f.fleet and c.previous = (select max(previous) from actonce.commits where fleet = f.fleet);

-- What the next migrations define in another shape. The views for people are replaced in place, and keep their grants.
alter view if exists actonce.records rename to former_records;
drop function if exists actonce.write, actonce.add_commands, actonce.drop_jobs, actonce.replace_jobs, actonce.catch_up,
    actonce.read, actonce.claims, actonce.record, actonce.note;
drop type if exists actonce.reading;

-- The tables. Every row belongs to a fleet, and all of a fleet's writes take its lock in turn.
--
-- Each table has one index that any query may use. The others are partial, on a condition that only
-- their own queries state, so a plan made on an empty table cannot pick one and scan a whole fleet.

create table actonce.fleets (
    fleet text collate "C" primary key,
    epoch bigint not null,
    -- What actonce.history() gave in this epoch.
    history text not null,
    -- Earlier epochs, and the last position that each shares with this one.
    fork_epochs bigint[] not null default '{}',
    fork_positions bigint[] not null default '{}',
    -- Pages of the log up to here may have lost entries to the retention.
    pruned bigint not null default 0,
    -- Up to this position, jobs, journals' marks and arrivals are in their own tables.
    caught_up bigint not null default 0,
    -- The catalog and the pauses, as JSON.
    settings text not null default '{}',
    settings_version bigint not null default 0
);

-- One row for each claimed ID. Only the retention ever changes one.
create table actonce.commands (
    command_id text collate "C" not null,
    fleet text collate "C" not null,
    -- The order of arrival. A joined ID has none, and nothing else but its fingerprint.
    number bigint,
    create_time timestamptz,
    keep_until timestamptz,
    -- The job of a command that was dispatched as it was created. See actonce.jobs.
    first_due timestamptz,
    first_fence bigint,
    first_position bigint,
    intent_round integer,
    pruned boolean not null default false,
    joined_to text collate "C",
    fingerprint bytea not null,
    device_id text collate "C",
    type text collate "C",
    correlation_id text collate "C",
    intent_key text collate "C",
    labels jsonb,
    terms bytea,
    first_worker_id text collate "C",
    first_status bytea,
    params text,
    payload bytea,
    primary key (command_id, fleet)
);
create index commands_by_arrival on actonce.commands (fleet, number) where joined_to is null;
create index commands_by_device on actonce.commands (device_id, fleet, number) where device_id is not null;
create index commands_by_correlation on actonce.commands (hashtext(correlation_id)) where correlation_id is not null;
-- Without the number, equal keys share an entry. It serves rare types, and a common one is soon met by arrival.
create index commands_by_type on actonce.commands (type) where type is not null;
create index commands_by_label on actonce.commands using gin (labels jsonb_path_ops) where labels is not null;
create unique index commands_by_intent on actonce.commands (intent_key, fleet, intent_round)
    where intent_key is not null;
create index commands_by_join on actonce.commands (joined_to, fleet) where joined_to is not null;
create index commands_to_forget on actonce.commands (fleet, keep_until) where pruned;

-- The jobs that have a row of their own. Read them through actonce.jobs.
create table actonce.job_rows (
    device_id text collate "C" not null,
    fleet text collate "C" not null,
    number bigint not null,
    create_time timestamptz not null,
    -- The next deadline.
    due timestamptz,
    -- The latest attempt's fence, and who claimed it.
    fence bigint,
    worker_id text collate "C",
    -- The log pages with its transitions.
    earlier bigint[],
    position bigint not null,
    priority integer not null,
    body_bytes integer not null,
    command_id text collate "C" not null,
    type text collate "C" not null,
    lane text collate "C" not null,
    shelf text collate "C" not null,
    state text collate "C" not null,
    effect text collate "C" not null,
    reason text collate "C" not null,
    status bytea not null,
    primary key (device_id, fleet, number)
) with (
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_cost_delay = 0,
    -- Truncating takes a lock that would stall dispatch.
    vacuum_truncate = false
);
create index jobs_by_due on actonce.job_rows (fleet, due) where due is not null;

-- The commands that have ended. Ending is an insert, so it leaves no dead row behind. Up to 32 that arrived
-- one after another and ended alike share a row, but never one that needs review. Read them through actonce.records.
create table actonce.outcomes (
    fleet text collate "C" not null,
    first_number bigint not null,
    last_number bigint not null,
    position bigint not null,
    needs_review boolean not null,
    state text collate "C" not null,
    effect text collate "C" not null,
    reason text collate "C" not null,
    worker_id text collate "C",
    earlier bigint[],
    -- One for each number.
    statuses bytea[] not null,
    results text[],
    primary key (fleet, last_number)
);
create index outcomes_to_review on actonce.outcomes (fleet, last_number) where needs_review;
create index outcomes_by_worker on actonce.outcomes (worker_id, fleet, last_number) where worker_id is not null;
create index outcomes_by_reason on actonce.outcomes (reason, fleet, last_number) where reason <> 'SUCCEEDED';
create index outcomes_unsuccessful on actonce.outcomes (state, fleet, last_number) where state <> 'succeeded';

-- When the commands of each 512 positions were created. It turns a range of times into one of numbers.
create table actonce.arrivals (
    fleet text collate "C" not null,
    span bigint not null,
    earliest timestamptz not null,
    latest timestamptz not null,
    primary key (fleet, span)
) with (fillfactor = 70);

-- The audit log. A page has one JSON array, on a line of its own, for each command that a commit moved.
-- Read it through actonce.audit_log.
create table actonce.log (
    fleet text collate "C" not null,
    position bigint not null,
    time timestamptz not null default clock_timestamp(),
    entries text not null,
    primary key (fleet, position)
);

create function actonce.refuse_change() returns trigger language plpgsql as $$
begin
    if current_setting('actonce.pruning', true) is distinct from 'on' then
        raise exception 'The audit log is append-only. Set a history retention to prune it.';
    end if;
    return null;
end $$;
create trigger append_only before update or delete or truncate on actonce.log
    for each statement execute function actonce.refuse_change();

-- The last few minutes of commits, as a chain. It is the version of every device: a write loses a
-- device that a commit since its read has touched, and replicas learn from it what went stale.
create table actonce.commits (
    fleet text collate "C" not null,
    previous bigint not null,
    position bigint not null,
    time timestamptz not null default clock_timestamp(),
    -- The highest fence given out so far.
    fence bigint not null,
    -- The earliest deadline that it wrote.
    due timestamptz,
    batch uuid,
    -- Null for a barrier, which touches every device.
    devices text[] collate "C",
    -- Which of the batch's devices it left out, for a writer whose reply was lost.
    lost integer[] not null default '{}',
    -- How far each journal had got when it made this commit's reports.
    journals text[] collate "C",
    journal_positions bigint[],
    -- When its new commands were created, and the index of each whose job rides in its own row.
    earliest timestamptz,
    latest timestamptz,
    first_jobs integer[],
    primary key (fleet, previous)
);

create table actonce.devices (
    device_id text collate "C" not null,
    fleet text collate "C" not null,
    labels jsonb not null default '{}',
    wake text collate "C",
    -- Each worker's word on it, which counts while that worker's stream is attached.
    servings jsonb not null default '[]',
    memory text not null default '{}',
    primary key (fleet, device_id)
) with (fillfactor = 70);

create sequence actonce.streams;

create table actonce.workers (
    fleet text collate "C" not null,
    worker_id text collate "C" not null,
    journal_id text collate "C" not null,
    stream bigint not null,
    capacity bigint not null,
    replica uuid not null,
    attach_time timestamptz not null,
    detach_time timestamptz,
    primary key (fleet, worker_id)
);
create index workers_by_replica on actonce.workers (replica) where detach_time is null;

-- How far each journal has been heard from, but for the commits since the fleet last caught up.
create table actonce.journal_marks (
    fleet text collate "C" not null,
    journal_id text collate "C" not null,
    position bigint not null,
    primary key (fleet, journal_id)
);

-- A replica's lease. Its workers count as attached while it is renewed.
create table actonce.replicas (
    replica uuid primary key,
    name text not null,
    seen_time timestamptz not null,
    clock_steps bigint not null
);

-- Postgres's default compression costs more than the rest of a write. Without lz4, store these as they are.
do $$
begin
    alter table actonce.log alter entries set compression lz4;
    alter table actonce.commits alter devices set compression lz4;
    alter table actonce.commands alter params set compression lz4, alter payload set compression lz4;
    alter table actonce.outcomes alter statuses set compression lz4, alter results set compression lz4;
exception when feature_not_supported then
    alter table actonce.log alter entries set storage external;
    alter table actonce.commits alter devices set storage external;
    alter table actonce.outcomes alter statuses set storage external, alter results set storage external;
end $$;

-- Tokens. No secret is stored, only its SHA-256 digest. Revoking a token deletes its row and all that hangs on it.

create table actonce.tokens (
    token_id uuid primary key default gen_random_uuid(),
    fleet text collate "C" not null,
    name text collate "C" not null,
    -- Its role, limits and quota, as JSON.
    terms text not null,
    creator text not null,
    create_time timestamptz not null default now(),
    expire_time timestamptz,
    unique (fleet, name)
);

-- A token's current secret, its older ones while they overlap, and the short-lived ones that these minted.
create table actonce.token_secrets (
    digest bytea primary key,
    token_id uuid not null references actonce.tokens on delete cascade,
    expire_time timestamptz,
    -- For a minted one: the secret that minted it, and its own terms.
    parent bytea references actonce.token_secrets on delete cascade,
    terms text
);
create index token_secrets_by_token on actonce.token_secrets (token_id);
create index token_secrets_by_parent on actonce.token_secrets (parent, expire_time) where parent is not null;
create index token_secrets_by_expiry on actonce.token_secrets (expire_time) where expire_time is not null;

-- Which token may speak as a worker, or for a journal.
create table actonce.token_claims (
    fleet text collate "C" not null,
    kind text collate "C" not null check (kind in ('worker', 'journal')),
    name text collate "C" not null,
    token_id uuid not null references actonce.tokens on delete cascade,
    primary key (fleet, kind, name)
);
create index token_claims_by_token on actonce.token_claims (token_id);

-- A minted secret ends with the one that minted it, even if that is cut short later.
create view actonce.live_secrets as
select s.digest, s.token_id, s.terms, ending.expire_time,
    (extract(epoch from ending.expire_time - now()) * 1e6)::bigint as remaining_micros
from actonce.token_secrets s,
    lateral (
        select least(s.expire_time, (select expire_time from actonce.token_secrets where digest = s.parent))
    ) ending (expire_time)
where ending.expire_time is null or ending.expire_time > now();

create function actonce.rotate_token(
    p_fleet text, p_name text, p_digest bytea, p_overlap_micros bigint, p_ttl_micros bigint
) returns setof actonce.tokens language plpgsql as $$
declare
    token actonce.tokens;
    old_end timestamptz := now() + p_overlap_micros * interval '1 microsecond';
begin
    -- The row lock makes rotations take turns, so each sees the secret of the one before.
    update actonce.tokens set expire_time = coalesce(now() + p_ttl_micros * interval '1 microsecond', expire_time)
    where fleet = p_fleet and name = p_name and (p_ttl_micros is not null or coalesce(expire_time > now(), true))
    returning * into token;
    if found then
        update actonce.token_secrets set expire_time = least(expire_time, old_end, token.expire_time)
        where token_id = token.token_id and parent is null;
        insert into actonce.token_secrets values (p_digest, token.token_id, token.expire_time);
        return next token;
    end if;
end $$;

create function actonce.claim_worker(p_fleet text, p_worker text, p_journal text, p_token uuid)
returns boolean language plpgsql as $$
begin
    perform pg_advisory_xact_lock(hashtext('actonce.claim_worker'), hashtext(p_fleet));
    if exists (
        select from actonce.token_claims c join actonce.tokens t using (token_id)
        where c.fleet = p_fleet and (c.kind, c.name) in (('worker', p_worker), ('journal', p_journal))
            and token_id <> p_token and coalesce(t.expire_time > now(), true)
    ) then
        return false;
    end if;
    insert into actonce.token_claims as c
    select p_fleet, kind, claimed, token_id
    from actonce.tokens, (values ('worker', p_worker), ('journal', p_journal)) wanted (kind, claimed)
    where token_id = p_token
    on conflict (fleet, kind, name) do update set token_id = p_token where c.token_id <> p_token;
    return exists (select from actonce.tokens where token_id = p_token);
end $$;

with token as (
    insert into actonce.tokens (fleet, name, terms, creator, expire_time)
    values ($1, $2, $3, $4, now() + $5 * interval '1 microsecond')
    on conflict (fleet, name) do nothing
    returning *
), secret as (
    insert into actonce.token_secrets select $6, token_id, expire_time from token
)
select * from token

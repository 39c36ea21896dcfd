insert into actonce.token_secrets (digest, token_id, expire_time, parent, terms)
select $2, token_id, least(expire_time, now() + $4 * interval '1 microsecond'), digest, $3
from actonce.live_secrets
where digest = $1 and (select count(*) from actonce.token_secrets where parent = $1 and expire_time > now()) < $5
returning expire_time

select device_id, json_build_array(labels, wake, servings, memory::json)::text
from actonce.devices
where fleet = $1 and device_id > $2 and ($3::text[] is null or device_id = any($3)) and labels @> $4::jsonb
    -- A token's limits, roughly. The caller checks them exactly.
    and labels @> $6::jsonb and (cardinality($7::text[]) = 0 or device_id ^@ any($7))
    -- The presences, roughly too: it leaves out only devices that cannot have one of them.
    and (
        cardinality($8::text[]) = 0
        or ('online' = any($8) and servings @> '[{"presence": "online"}]')
        or ('offline' = any($8) and servings @> '[{"presence": "offline"}]')
        or ('unknown' = any($8) and (
            servings -> 0 ->> 'presence' <> 'unknown'
            and (servings -> 0 -> 'stream')::bigint in (select stream from actonce.roster where fleet = $1 and attached)
        ) is not true)
    )
order by device_id
limit $5

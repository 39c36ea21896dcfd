-- The devices of which the same streams say the same, with what they say and its times left out.
select said, string_agg(device_id, E'\n')
from (
    select device_id,
        case when jsonb_array_length(servings) = 1 then jsonb_set(servings, '{0,since}', '0')
            else regexp_replace(servings::text, '"since": \d+', '"since": 0', 'g')::jsonb
        end::text collate "C" as said
    from actonce.devices where fleet = $1
) device
group by said

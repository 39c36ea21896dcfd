select (serving -> 'stream')::bigint, count(*)
from actonce.devices cross join lateral jsonb_array_elements(servings) serving
where fleet = $1
group by 1

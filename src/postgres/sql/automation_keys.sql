select found.* from unnest($3) as wanted (key)
cross join lateral (
    select key, version, body from actonce.automation where key = wanted.key and kind = $2 and fleet = $1 offset 0
) found

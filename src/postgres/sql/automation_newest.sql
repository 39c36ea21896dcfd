select key, version, body from actonce.automation
where fleet = $1 and kind = $2 and ($3::text is null or (parent = $3 and parent <> ''))
    and time is not null and (time, key) < ($4, $5)
order by time desc, key desc
limit $6

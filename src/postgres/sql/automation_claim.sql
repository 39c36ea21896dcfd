update actonce.automation set driver = $3, due = $4
where fleet = $1 and kind = $2 and key = any(array(
    select key from actonce.automation
    where fleet = $1 and kind = $2 and due is not null and (due <= $5 or (driver is not null and due > $6))
    limit $7
    for update skip locked
))
returning key, version, body

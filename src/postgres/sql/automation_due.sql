select key, version, body from actonce.automation
where fleet = $1 and kind = $2 and due <= $3
order by due
limit $4

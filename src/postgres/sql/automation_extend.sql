update actonce.automation set due = $4
where fleet = $1 and kind = $2 and key = any($5) and driver = $3
returning key

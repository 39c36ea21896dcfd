select state, count(*), min(create_time) from actonce.jobs where fleet = $1 and state = any($2) group by state
union all
select null, count(*), null from actonce.outcomes where fleet = $1 and needs_review

-- The newest pages of the log. Under load those may hold only dispatches, so the pages in which the latest
-- arrivals ended are added. Each kind stops at about 128 KB.
with wanted as (
    (select position, 'newest' as kind from actonce.log where fleet = $1 order by position desc limit 64)
    union
    (select position, 'ended' from actonce.outcomes where fleet = $1 order by last_number desc limit 16)
)
select distinct on (position) position, entries
from (
    select position, entries,
        sum(octet_length(entries)) over (partition by kind order by position desc) - octet_length(entries) as bytes_after
    from wanted
    cross join lateral (select entries from actonce.log where fleet = $1 and position = wanted.position offset 0) log
) page
where bytes_after < 128000
order by position desc

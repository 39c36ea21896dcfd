-- The newest pages of the log, up to about 256 KB of them.
select position, entries
from (
    select position, entries,
        sum(octet_length(entries)) over (order by position desc) - octet_length(entries) as bytes_after
    from (select * from actonce.log where fleet = $1 order by position desc limit 128) newest
) page
where bytes_after < 256000
order by position desc

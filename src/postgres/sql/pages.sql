-- The extent, with each of the next pages beside it, up to about 4 MB of them.
select f.epoch, c.position, c.fence, c.pruned, f.fork_epochs, f.fork_positions, page.position, page.entries
from actonce.fleets f
cross join actonce.last_commit(f.fleet) c
left join lateral (
    select position, entries, sum(octet_length(entries)) over (order by position) - octet_length(entries) as bytes_before
    from (select * from actonce.log where fleet = $1 and position > $2 order by position limit 256) next
) page on page.bytes_before < 4000000
where f.fleet = $1
order by page.position

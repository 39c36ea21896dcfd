-- In order of span, so that two replicas lock the rows in the same order.
with forgotten as (
    delete from actonce.tallies where (fleet, span_seconds, time) in (
        select fleet, span_seconds, time from unnest($3) span
        join actonce.tallies on fleet = $1 and span_seconds = span and time < $2 - span * $5 * interval '1 second'
        for update of tallies skip locked
    )
)
insert into actonce.tallies as stored (fleet, span_seconds, time, counts)
select $1, span, date_bin(span * interval '1 second', $2, 'epoch'), $4 from unnest($3) span order by span
on conflict (fleet, span_seconds, time) do update set counts = array(
    select old + new from unnest(stored.counts, excluded.counts) with ordinality pair (old, new, place) order by place
)

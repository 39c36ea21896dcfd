-- Each row is a finding: the check, whether it is a problem or only a warning, and the message.
select 'history', true,
    format('The database of fleet %s was restored or failed over, and no server has opened it since. '
        'Run `actonce recover`.', fleet)
from actonce.fleets where history <> actonce.history()
union all
select 'replicas', true, 'No server is running on this database, so nothing is dispatched. Start `actonce serve`.'
where not exists (select from actonce.replicas where seen_time > now() - interval '5 seconds')
union all
select 'clock', false,
    format('The replica %s saw its clock and the database''s step apart %s time(s). A step moves every deadline: '
        'let NTP slew the clock.', name, clock_steps)
from actonce.replicas where clock_steps > 0
union all
select 'clock', true,
    format('The database''s clock is %s behind a commit of fleet %s, so deadlines come late. Check NTP.',
        date_trunc('second', last.time - clock_timestamp()), f.fleet)
from actonce.fleets f, lateral (select max(time) as time from actonce.commits c where c.fleet = f.fleet) last
where last.time > clock_timestamp() + interval '1 second'
union all
select 'unserved_devices', false,
    format('No attached worker serves %s device(s) of fleet %s, such as %s. Their commands wait and expire. '
        'Start their workers, or remove them.', count(*), fleet, min(device_id))
from actonce.devices d
where not exists (
    select from jsonb_array_elements(d.servings) serving
    where (serving -> 'stream')::bigint in (select stream from actonce.roster where attached)
)
group by fleet
union all
select 'review', false,
    format('%s command(s) of fleet %s need review. See `actonce list --review`.', count(*), fleet)
from actonce.outcomes where needs_review group by fleet
union all
select 'pauses', false,
    format('Fleet %s has %s pause(s) in force. See `actonce pause --list`.', fleet, pauses)
from actonce.fleets, json_array_length(settings::json -> 'pauses') pauses where pauses > 0

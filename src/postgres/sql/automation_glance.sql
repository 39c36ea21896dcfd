select coalesce((select settings_version from actonce.fleets where fleet = $1), 0),
    (select min(due) from actonce.automation where fleet = $1 and kind = 'schedule' and due is not null),
    exists (select from actonce.automation where fleet = $1 and kind in ('run', 'rollout') and due is not null)

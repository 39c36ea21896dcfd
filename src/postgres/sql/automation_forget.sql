with gone as (
    delete from actonce.automation
    where fleet = $1 and kind = $2 and due is null and key = any(array(
        select key from actonce.automation where fleet = $1 and kind = $2 and time < $3 and due is null limit 100
    ))
    returning key
), pages as (
    delete from actonce.automation
    where $2 = 'rollout' and parent = any(array(select key from gone)) and parent <> '' and fleet = $1 and kind = 'targets'
)
select exists (select from gone)

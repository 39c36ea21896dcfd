with detached as (
    update actonce.workers set detach_time = clock_timestamp() where replica = $1 and detach_time is null
)
update actonce.replicas set seen_time = now() - interval '5 seconds' where replica = $1

-- Ends a session that has a fleet's lock and waits for the last bytes of its own statement. Its replica froze
-- or was cut off in mid-send, and no timeout of Postgres covers that wait. The statement has not committed.
select pg_terminate_backend(pid)
from pg_locks join pg_stat_activity using (pid)
where locktype = 'advisory' and classid = hashtext('actonce')::oid and granted and datname = current_database()
    and state = 'active' and wait_event in ('ClientRead', 'ClientWrite') and query_start < now() - interval '3 seconds'

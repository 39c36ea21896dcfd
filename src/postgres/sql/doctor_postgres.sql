-- Each row is a finding: the check, whether it is a problem or only a warning, and the message.
select name, true,
    format('%s is off, so a power cut can erase a dispatch and the command can run again. Turn it on.', name)
from pg_settings where name in ('fsync', 'full_page_writes') and setting = 'off'
union all
select 'synchronous_commit', false,
    'synchronous_commit is off. actonce turns it on for its own commands, but check that this was meant.'
where current_setting('synchronous_commit') = 'off'
union all
select 'autovacuum', true, 'autovacuum is off, so the job table grows and dispatch slows down. Turn it on.'
where current_setting('autovacuum') = 'off'
union all
select 'encoding', true,
    format('The database''s encoding is %s, which cannot hold all text. Use a UTF8 database.', encoding)
from current_setting('server_encoding') encoding where encoding not in ('UTF8', 'SQL_ASCII')
union all
select 'long_transaction', false,
    format('Process %s (%s) has had a transaction open for %s. Until it ends, finished jobs cannot be vacuumed.',
        pid, coalesce(nullif(application_name, ''), usename), date_trunc('second', now() - xact_start))
from pg_stat_activity
where datname = current_database() and backend_type = 'client backend' and xact_start < now() - $1 * interval '1 ms'
union all
select 'long_transaction', false,
    format('The prepared transaction %L has been open since %s. Commit it or roll it back.', gid, prepared)
from pg_prepared_xacts where prepared < now() - $1 * interval '1 ms'

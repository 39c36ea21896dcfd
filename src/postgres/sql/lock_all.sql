-- Keeps running replicas out for the rest of a migration, so that nothing is written behind a copy. Their calls take
-- locks in every order, so it gives all of them back and tries again before a deadlock could be found.
do $$
declare
    relations text := (
        select string_agg(oid::regclass::text, ', ') from pg_class
        where relnamespace = 'actonce'::regnamespace and relkind in ('r', 'v') and relname <> 'migrations'
    );
    patience text := current_setting('lock_timeout');
begin
    if relations is null then
        return;
    end if;
    -- An autovacuum gives way only to a longer wait than those below. This one holds up no reads or writes.
    perform set_config('lock_timeout', '30s', true);
    execute 'lock table ' || relations || ' in share update exclusive mode';
    perform set_config('lock_timeout', '200ms', true);
    for try in 1..100 loop
        begin
            execute 'lock table ' || relations;
            perform set_config('lock_timeout', patience, true);
            return;
        exception when lock_not_available or deadlock_detected then
            perform pg_sleep(0.1);
        end;
    end loop;
    raise 'another transaction has held a table of actonce for 30 seconds, so end it or let the backup finish';
end $$

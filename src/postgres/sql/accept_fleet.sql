insert into actonce.placements as p select $1, database, current_database(), true from actonce.identity
on conflict (fleet) do update set is_mapped = true where p.database = excluded.database

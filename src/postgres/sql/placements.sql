select p.fleet, p.database, p.database_name, p.is_mapped
from actonce.placements p, actonce.identity here
where p.fleet = $1 or ($1 is null and p.database <> here.database)

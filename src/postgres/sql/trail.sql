select line
from actonce.log cross join lateral string_to_table(entries, E'\n') line
where fleet = $1 and position = any($2) and starts_with(line, $3)
order by position

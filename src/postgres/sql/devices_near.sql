-- A typo leaves a name near the right one, unless it is in the first letters. Then a small fleet is still covered.
(select device_id from actonce.devices where fleet = $1 and device_id < $2 order by device_id desc limit 1000)
union all
(select device_id from actonce.devices where fleet = $1 and device_id > $2 order by device_id limit 1000)

-- What 0010_bodies has moved, now that no view reads it.

drop view if exists actonce.former_records;
alter table actonce.commands drop params, drop payload, drop pruned;
alter table actonce.fleets drop caught_up, drop pruned;

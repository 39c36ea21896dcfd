select f.epoch, c.position, c.fence, c.pruned, f.fork_epochs, f.fork_positions
from actonce.fleets f, actonce.last_commit(f.fleet) c
where f.fleet = $1

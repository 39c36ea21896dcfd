# Two replicas and no workers.
image:
  repository: registry.example.com/actonce
database:
  secretName: actonce-database

# TLS, monitoring, and a worker of each kind.
image:
  repository: registry.example.com/actonce
  pullSecrets: [{ name: registry }]
database:
  secretName: actonce-database

server:
  replicas: 3
  tlsSecretName: actonce-tls
  env:
    - { name: ACTONCE_HISTORY_RETENTION, value: 90d }

workers:
  lobby:
    args: [mqtt, --broker, "mqtt://mosquitto", --preset, tasmota, --username, gateway]
    tokenSecretName: actonce-lobby
    env:
      - name: ACTONCE_BROKER_PASSWORD
        valueFrom: { secretKeyRef: { name: mosquitto, key: password } }
  valves:
    args: [mqtt, --broker, "mqtt://mosquitto"]
    tokenSecretName: actonce-valves
    config: |
      devices = ["valve-1"]
      types."valve.flush" = { side_effect = "action", completion = "handed_off" }
      commands."valve.flush" = { topic = "valves/{{ name }}/flush", text = "go" }
  relays:
    args: [http, --preset, shelly, --device, "porch=http://porch-relay"]
    tokenSecretName: actonce-relays
  doors:
    image: registry.example.com/doors:1
    args: [exec, --device, door-1, --, /usr/local/bin/unlock]
    tokenSecretName: actonce-doors
    replicas: 2
    drainSeconds: 120

monitoring:
  tokenSecretName: actonce-prometheus
  labels: { release: prometheus }

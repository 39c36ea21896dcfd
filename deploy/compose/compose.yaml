# A whole deployment on one machine. docs/deployment.md describes it.
name: actonce

x-confined: &confined
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging: { driver: local }

x-actonce: &actonce
  <<: *confined
  image: actonce:local
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  depends_on:
    setup: { condition: service_completed_successfully }

x-database: &database
  ACTONCE_DATABASE_URL: postgres://actonce@/actonce?host=/var/run/postgresql

x-traces: &traces
  OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://jaeger:4318/v1/traces

x-server: &server
  <<: *actonce
  command: [serve]
  environment:
    <<: [*database, *traces]
    ACTONCE_TRACE_URL: http://127.0.0.1:16686/trace/{trace_id}
  volumes: ["postgres-socket:/var/run/postgresql"]
  networks:
    # Both replicas answer to this name, so the gateway finds whichever is up.
    default: { aliases: [server] }
  stop_grace_period: 10s

services:
  # It has no network, and so no password: only a container with its socket can reach it.
  postgres:
    <<: *confined
    image: postgres:17
    network_mode: none
    command: [postgres, -c, listen_addresses=127.0.0.1]
    environment:
      POSTGRES_USER: actonce
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes: ["postgres-data:/var/lib/postgresql/data", "postgres-socket:/var/run/postgresql"]
    shm_size: 256mb
    healthcheck:
      # By TCP, because the image's first start has a short-lived server on the socket.
      test: [CMD, pg_isready, -q, -h, 127.0.0.1, -U, actonce]
      interval: 2s
      retries: 60

  setup:
    <<: *actonce
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    pull_policy: build
    restart: "no"
    # New volumes belong to root.
    user: "0:0"
    network_mode: none
    entrypoint: [sh, /setup.sh]
    environment: *database
    volumes:
      - ./setup.sh:/setup.sh:ro
      - postgres-socket:/var/run/postgresql
      - gateway-secrets:/secrets/gateway
      - mosquitto-secrets:/secrets/mosquitto
      - prometheus-secrets:/secrets/prometheus
    working_dir: /secrets
    depends_on:
      postgres: { condition: service_healthy }

  server-1:
    <<: *server
    hostname: server-1
    ports: ["127.0.0.1:7411:7411"]

  server-2:
    <<: *server
    hostname: server-2
    ports: ["127.0.0.1:7412:7411"]

  mosquitto:
    <<: *confined
    image: eclipse-mosquitto:2.0
    user: mosquitto
    cap_drop: [ALL]
    entrypoint: [sh, -ec]
    command:
      - |
        umask 077
        printf '%s:%s\n' gateway "$$(cat /secrets/gateway)" device "$$(cat /secrets/device)" >/tmp/passwords
        mosquitto_passwd -U /tmp/passwords
        exec mosquitto -c /mosquitto.conf
    volumes:
      - ./mosquitto.conf:/mosquitto.conf:ro
      - mosquitto-secrets:/secrets:ro
      - mosquitto-data:/mosquitto/data
    ports: ["${BROKER_ADDRESS:-127.0.0.1}:1883:1883"]
    depends_on:
      setup: { condition: service_completed_successfully }

  gateway:
    <<: *actonce
    entrypoint: [sh, -ec]
    command:
      - |
        export ACTONCE_TOKEN="$$(cat /secrets/token)" ACTONCE_BROKER_PASSWORD="$$(cat /secrets/broker)"
        exec actonce worker mqtt --id gateway --journal /var/lib/actonce/journal
    environment:
      <<: *traces
      ACTONCE_SERVER: http://server:7411
      ACTONCE_BROKER: mqtt://mosquitto
      ACTONCE_BROKER_USERNAME: gateway
      ACTONCE_PRESET: ${GATEWAY_PRESET:-tasmota}
    volumes: ["gateway-secrets:/secrets:ro", "gateway-journal:/var/lib/actonce"]
    # These also make the gateway stop first, while it can still finish its commands and report them.
    depends_on:
      mosquitto: { condition: service_started }
      server-1: { condition: service_started }
      server-2: { condition: service_started }
    stop_grace_period: 35s

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    cap_drop: [ALL]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus-secrets:/secrets:ro
      - prometheus-data:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    depends_on:
      setup: { condition: service_completed_successfully }

  # It has no accounts: a visitor can look, and nobody can change anything.
  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    cap_drop: [ALL]
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/actonce.json
    volumes:
      - ./grafana-datasources.yml:/etc/grafana/provisioning/datasources/actonce.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/actonce.yml:ro
      - ../grafana:/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

  jaeger:
    <<: *confined
    image: jaegertracing/jaeger:2.10.0
    cap_drop: [ALL]
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
    ports: ["127.0.0.1:16686:16686"]

volumes:
  gateway-journal:
  gateway-secrets:
  mosquitto-data:
  mosquitto-secrets:
  postgres-data:
  postgres-socket:
  prometheus-data:
  prometheus-secrets:

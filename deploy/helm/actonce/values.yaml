image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullSecrets: []

database:
  # Required: a Secret whose key `url` is the PostgreSQL URL.
  secretName: ""

server:
  replicas: 2
  # A Secret with tls.crt, tls.key and ca.crt, for the name SERVICE.NAMESPACE.svc. Without it, traffic is plain.
  tlsSecretName: ""
  # As in a container. `actonce serve --help` lists the variables.
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: { cpu: 250m, memory: 256Mi }
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

service:
  type: ClusterIP
  annotations: {}

# A StatefulSet for each entry, which overrides workerDefaults. See ../examples/full.yaml.
workers: {}

workerDefaults:
  # Required: what follows `actonce worker`. The chart sets the ID, the journal, the server and the token.
  args: []
  # Required: a Secret whose key `token` is a worker token.
  tokenSecretName: ""
  replicas: 1
  # For `worker exec`: an image that is built on actonce's and has your program.
  image: ""
  # The text of a device file, in place of a preset.
  config: ""
  # How long a stopping worker waits for running commands. Make it your longest execution_timeout.
  drainSeconds: 25
  # The journal's volume. It must be a block device that honours fsync, not NFS.
  storageSize: 1Gi
  storageClassName: ""
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: { cpu: 50m, memory: 64Mi }
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

# For the Prometheus Operator.
monitoring:
  # A Secret whose key `token` is a viewer token. With it, the chart makes a PodMonitor.
  tokenSecretName: ""
  # With --set-file monitoring.rules=deploy/prometheus/alerts.yml, the chart makes a PrometheusRule.
  rules: ""
  # The labels by which your Prometheus selects both.
  labels: {}

{{- $name := include "actonce.name" . }}
{{- $part := list . "server" }}
{{- $labels := merge (include "actonce.labels" $part | fromYaml) .Values.monitoring.labels }}
{{- with .Values.monitoring.tokenSecretName }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  # This makes the job `actonce`, as the alerts and the dashboard expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "actonce.selector" $part | nindent 6 }}
  podMetricsEndpoints:
    - port: api
      path: /metrics
      scheme: {{ include "actonce.scheme" $ }}
      authorization:
        credentials: { name: {{ quote . }}, key: token }
      {{- with $.Values.server.tlsSecretName }}
      tlsConfig:
        serverName: {{ include "actonce.host" $ }}
        ca:
          secret: { name: {{ quote . }}, key: ca.crt }
      {{- end }}
{{- end }}
{{- with .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec: {{- nindent 2 . }}
{{- end }}

{{- range $key, $given := .Values.workers }}
{{- $worker := mergeOverwrite (deepCopy $.Values.workerDefaults) $given }}
{{- $name := printf "%s-%s" (include "actonce.name" $) $key }}
{{- $component := printf "worker-%s" $key }}
{{- $part := list $ $component }}
{{- if not $worker.args }}
{{- fail (printf "Set workers.%s.args to what follows `actonce worker`." $key) }}
{{- end }}
{{- if gt (len $name) 52 }}
{{- fail (printf "A StatefulSet named %s could make no pods. Shorten the release's name or the worker's, to 52 characters in all." $name) }}
{{- end }}
---
# A journal belongs to one worker for life, so each pod has a fixed name and a volume of its own.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "actonce.labels" $part | nindent 4 }}
spec:
  replicas: {{ $worker.replicas }}
  # Nothing connects to a worker, so no Service has this name.
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  # A worker has no probe. This gives each time to attach, or to fail, before the next is replaced.
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "actonce.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "actonce.labels" $part | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (sha256sum $worker.config)) $worker.podAnnotations | toJson }}
    spec:
      {{- include "actonce.pod" (list $ $worker $component) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $worker.drainSeconds 10 }}
      containers:
        - name: worker
          image: {{ $worker.image | default (include "actonce.image" $) | quote }}
          args: {{ prepend $worker.args "worker" | toJson }}
          {{- include "actonce.container" $worker | nindent 10 }}
          env:
            - name: ACTONCE_WORKER_ID
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: ACTONCE_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ required (printf "Set workers.%s.tokenSecretName to a Secret with the key `token`." $key) $worker.tokenSecretName | quote }}
                  key: token
            - { name: ACTONCE_SERVER, value: "{{ include "actonce.scheme" $ }}://{{ include "actonce.host" $ }}:7411" }
            - { name: ACTONCE_JOURNAL, value: /var/lib/actonce/journal }
            - { name: ACTONCE_DRAIN_TIMEOUT, value: {{ int $worker.drainSeconds }}s }
            - { name: ACTONCE_LOG_FORMAT, value: json }
            {{- if $.Values.server.tlsSecretName }}
            - { name: ACTONCE_SERVER_CA, value: /etc/actonce/tls/ca.crt }
            {{- end }}
            {{- if $worker.config }}
            - { name: ACTONCE_CONFIG, value: /etc/actonce/config/devices.toml }
            {{- end }}
            {{- range $worker.env }}
            - {{ toJson . }}
            {{- end }}
          volumeMounts:
            - { name: journal, mountPath: /var/lib/actonce }
            - { name: tmp, mountPath: /tmp }
            {{- if $.Values.server.tlsSecretName }}
            - { name: tls, mountPath: /etc/actonce/tls, readOnly: true }
            {{- end }}
            {{- if $worker.config }}
            - { name: config, mountPath: /etc/actonce/config, readOnly: true }
            {{- end }}
            {{- range $worker.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- with $.Values.server.tlsSecretName }}
        # Only the authority: a worker never sees the server's key.
        - name: tls
          secret: { secretName: {{ quote . }}, items: [{ key: ca.crt, path: ca.crt }] }
        {{- end }}
        {{- if $worker.config }}
        - name: config
          configMap: { name: {{ $name }} }
        {{- end }}
        {{- range $worker.volumes }}
        - {{ toJson . }}
        {{- end }}
  volumeClaimTemplates:
    - metadata: { name: journal }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $worker.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote $worker.storageSize }} }
---
{{ include "actonce.budget" (list $ $name $component) }}
{{- with $worker.config }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "actonce.labels" $part | nindent 4 }}
data:
  devices.toml: {{ toJson . }}
{{- end }}
{{- end }}

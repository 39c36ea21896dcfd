{{- $name := include "actonce.name" . }}
{{- $part := list . "server" }}
{{- $server := .Values.server }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "actonce.labels" $part | nindent 4 }}
spec:
  replicas: {{ $server.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- include "actonce.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "actonce.labels" $part | nindent 8 }}
      annotations: {{ toJson $server.podAnnotations }}
    spec:
      {{- include "actonce.pod" (list . $server "server") | nindent 6 }}
      # 5 seconds in preStop, 10 to drain, and 5 to spare.
      terminationGracePeriodSeconds: 20
      containers:
        - name: server
          image: {{ include "actonce.image" . | quote }}
          args: [serve]
          {{- include "actonce.container" $server | nindent 10 }}
          ports:
            - { name: api, containerPort: 7411 }
          env:
            - name: ACTONCE_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: {{ required "Set database.secretName to a Secret with the key `url`." .Values.database.secretName | quote }}
                  key: url
            - { name: ACTONCE_LOG_FORMAT, value: json }
            {{- if $server.tlsSecretName }}
            - { name: ACTONCE_TLS_CERT, value: /etc/actonce/tls/tls.crt }
            - { name: ACTONCE_TLS_KEY, value: /etc/actonce/tls/tls.key }
            {{- end }}
            {{- range $server.env }}
            - {{ toJson . }}
            {{- end }}
          {{- /* The login page needs no database, and a restart would not cure one. */}}
          {{- $alive := dict "path" "/login" "port" "api" "scheme" (include "actonce.scheme" . | upper) | toJson }}
          # It answers once it has migrated, which may take 10 minutes.
          startupProbe:
            httpGet: {{ $alive }}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {{ $alive }}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            {{- if $server.tlsSecretName }}
            # The kubelet's gRPC probe does not speak TLS.
            httpGet: {{ $alive }}
            {{- else }}
            grpc: { port: 7411 }
            {{- end }}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            # It stops listening on SIGTERM, so the Service must have let go of it by then.
            preStop:
              exec: { command: [sleep, "5"] }
          volumeMounts:
            {{- if $server.tlsSecretName }}
            - { name: tls, mountPath: /etc/actonce/tls, readOnly: true }
            {{- end }}
            {{- range $server.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- with $server.tlsSecretName }}
        - name: tls
          secret: { secretName: {{ quote . }} }
        {{- end }}
        {{- range $server.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "actonce.labels" $part | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "actonce.selector" $part | nindent 4 }}
  ports:
    - name: api
      port: 7411
      targetPort: api
      appProtocol: {{ empty $server.tlsSecretName | ternary "kubernetes.io/h2c" "https" }}
---
{{ include "actonce.budget" (list . $name "server") }}

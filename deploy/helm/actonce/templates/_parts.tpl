{{/* A Service named only `actonce` reads best, so the release's name stands alone if it says that already. */}}
{{- define "actonce.name" -}}
{{ ternary .Release.Name (printf "%s-actonce" .Release.Name) (contains "actonce" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "actonce.host" -}}
{{ include "actonce.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "actonce.scheme" -}}
{{ empty .Values.server.tlsSecretName | ternary "http" "https" }}
{{- end }}

{{- define "actonce.image" -}}
{{ required "Set image.repository to where you pushed the image." .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "actonce.selector" -}}
app.kubernetes.io/name: actonce
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "actonce.labels" -}}
{{ include "actonce.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Takes the root, the values of the server or a worker, and its component. */}}
{{- define "actonce.pod" -}}
{{- $values := index . 1 -}}
automountServiceAccountToken: false
# They would add variables whose names begin as actonce's own do.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
imagePullSecrets: {{ toJson (first .).Values.image.pullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "actonce.selector" (list (first .) (last .)) | nindent 8 }}
{{- end }}

{{/* Takes the values of the server or a worker. */}}
{{- define "actonce.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson .resources }}
{{- end }}

{{/* Takes the root, a name and a component. With one replica it still lets a node drain. */}}
{{- define "actonce.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ index . 1 }}
  labels: {{- include "actonce.labels" (list (first .) (last .)) | nindent 4 }}
spec:
  maxUnavailable: 1
  # No replica is ready while the database is down, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "actonce.selector" (list (first .) (last .)) | nindent 6 }}
{{- end }}

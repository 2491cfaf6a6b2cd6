{{- define "runnel-operator.name" -}}
{{- if contains "runnel-operator" .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-operator" .Release.Name }}{{ end }}
{{- end }}

{{- define "runnel-operator.selector" -}}
app.kubernetes.io/name: runnel-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "runnel-operator.labels" -}}
{{ include "runnel-operator.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Helm reads a numeric tag from a values file as a float, and would print a long one with an exponent. */}}
{{- define "runnel-operator.image" -}}
{{- $tag := .Values.image.tag }}
{{- if not (kindIs "string" $tag) }}{{ $tag = int64 $tag | toString }}{{ end }}
{{- printf "%s:%s" .Values.image.repository ($tag | default .Chart.AppVersion) }}
{{- end }}

{{- define "runnel-operator.metadata" -}}
name: {{ include "runnel-operator.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "runnel-operator.labels" . | nindent 2 }}
{{- end }}

{{- define "runnel-operator.subjects" -}}
- kind: ServiceAccount
  name: {{ include "runnel-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* Together with podSecurity, this meets the restricted Pod Security Standard. */}}
{{- define "runnel-operator.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}

{{/* It names no user. The image has one, and OpenShift gives its own. */}}
{{- define "runnel-operator.podSecurity" -}}
runAsNonRoot: true
seccompProfile:
  type: RuntimeDefault
{{- end }}

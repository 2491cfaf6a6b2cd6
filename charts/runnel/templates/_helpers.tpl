{{- define "runnel.cluster" -}}
{{ .Values.existingCluster | default .Values.clusterName | default .Release.Name }}
{{- end }}

{{- define "runnel.labels" -}}
app.kubernetes.io/name: runnel
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* For what there is one of in a cluster. */}}
{{- define "runnel.metadata" -}}
name: {{ include "runnel.cluster" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "runnel.labels" . | nindent 2 }}
{{- end }}

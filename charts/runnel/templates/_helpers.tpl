{{- define "runnel.cluster" -}}
{{ .Values.existingCluster | default .Values.clusterName | default .Release.Name }}
{{- end }}

{{- define "runnel.labels" -}}
app.kubernetes.io/name: runnel
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object that exists once for each cluster, and is named after it. */}}
{{- define "runnel.metadata" -}}
name: {{ include "runnel.cluster" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "runnel.labels" . | nindent 2 }}
{{- end }}

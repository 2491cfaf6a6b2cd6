{{- with .Values }}
{{- if not .existingCluster }}
apiVersion: runnel.dev/v1alpha1
kind: StorageCluster
metadata: {{- include "runnel.metadata" $ | nindent 2 }}
spec: {{ .cluster | default dict | toJson }}
{{- else if or .cluster .clusterName .networkPolicy.enabled .monitoring.serviceMonitor.enabled .monitoring.alerts.enabled }}
{{- fail "with existingCluster, set cluster, clusterName, networkPolicy and monitoring in the release that makes the cluster" }}
{{- end }}
{{- range $kind, $key := include "runnel.attachedKinds" $ | fromYaml }}
{{- range $name, $spec := index $.Values $key }}
---
apiVersion: runnel.dev/v1alpha1
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "runnel.labels" $ | nindent 4 }}
spec: {{ set (deepCopy $spec) "cluster" (include "runnel.cluster" $) | toJson }}
{{- end }}
{{- end }}
{{- end }}

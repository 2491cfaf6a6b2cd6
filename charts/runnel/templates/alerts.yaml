{{- if .Values.monitoring.alerts.enabled }}
{{- $cluster := include "runnel.cluster" . }}
{{- $own := printf "namespace=%q, runnel_cluster=%q" .Release.Namespace $cluster }}
{{- $lag := int .Values.monitoring.alerts.lagSeconds | toString }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "runnel.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "$CLUSTER" $own | replace "$LAG_SECONDS" $lag | nindent 2 }}
{{- end }}

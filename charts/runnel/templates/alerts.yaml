{{- if .Values.monitoring.alerts.enabled }}
{{- $cluster := include "runnel.cluster" . }}
{{- $own := printf "namespace=%q, runnel_cluster=%q" .Release.Namespace $cluster }}
{{- $lag := int .Values.monitoring.alerts.lagSeconds | toString }}
{{- $backupAge := ternary "Inf" (int .Values.monitoring.alerts.backupAgeSeconds | toString) (empty (.Values.cluster).backup) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "runnel.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "$CLUSTER" $own | replace "$LAG_SECONDS" $lag | replace "$BACKUP_AGE_SECONDS" $backupAge | nindent 2 }}
{{- end }}

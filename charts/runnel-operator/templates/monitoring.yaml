{{- with .Values.monitoring }}
{{- if .serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "runnel-operator.metadata" $ | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "runnel-operator.selector" $ | nindent 6 }}
  endpoints:
    - {port: http, interval: {{ .serviceMonitor.interval | quote }}}
{{- end }}
{{- if .alerts.enabled }}
{{- $own := printf "namespace=%q, job=%q" $.Release.Namespace (include "runnel-operator.name" $) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "runnel-operator.metadata" $ | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: runnel-operator
      rules:
        - alert: RunnelOperatorHasNoLeader
          expr: absent(runnel_operator_leader{ {{- $own -}} } == 1)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: No operator is reconciling. Data flows, but resources and their statuses stand still.
        - alert: RunnelResourceNotReady
          expr: sum by (kind, reason) (runnel_operator_resources{ {{- $own }}, reason!="Reconciled"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: {{ "A {{ $labels.kind }} has the reason {{ $labels.reason }}. Find it with kubectl get runnel -A -o wide." | quote }}
        - alert: RunnelOperatorErrors
          expr: sum by (kind) (rate(runnel_operator_reconcile_errors_total{ {{- $own -}} }[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: {{ "Reconciles of {{ $labels.kind }} keep failing. The operator's log says why." | quote }}
{{- end }}
{{- end }}

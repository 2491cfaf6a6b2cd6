{{- $cluster := include "runnel.cluster" . }}
{{- $secret := printf "%s-prometheus-credentials" $cluster }}
{{- with .Values.monitoring }}
{{- if .serviceMonitor.enabled }}
apiVersion: runnel.dev/v1alpha1
kind: User
metadata:
  name: {{ $cluster }}-prometheus
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "runnel.labels" $ | nindent 4 }}
spec: {cluster: {{ quote $cluster }}, metrics: true}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "runnel.metadata" $ | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {runnel.dev/cluster: {{ quote $cluster }}, runnel.dev/headless: "true"}
  endpoints:
    - port: http
      interval: {{ .serviceMonitor.interval | quote }}
      scheme: https
      tlsConfig:
        serverName: {{ $cluster }}.{{ $.Release.Namespace }}.svc
        ca:
          secret: {name: {{ $secret }}, key: ca.crt}
      basicAuth:
        username: {name: {{ $secret }}, key: username}
        password: {name: {{ $secret }}, key: password}
      relabelings:
        - {action: replace, targetLabel: runnel_cluster, replacement: {{ quote $cluster }}}
---
# Sidecars have this port if their pod has the annotation runnel.dev/metrics-port.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "runnel.metadata" $ | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {runnel.dev/inject: {{ quote $cluster }}}
  podMetricsEndpoints:
    - port: runnel-metrics
      interval: {{ .serviceMonitor.interval | quote }}
      relabelings:
        - {action: replace, targetLabel: runnel_cluster, replacement: {{ quote $cluster }}}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-runnel-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "runnel.labels" $ | nindent 4 }}
    {{- with .dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  runnel.json: {{ $.Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- end }}

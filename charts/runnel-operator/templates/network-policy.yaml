{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "runnel-operator.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "runnel-operator.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: webhook, protocol: TCP}]
    {{- with .Values.networkPolicy.from }}
    - ports: [{port: http, protocol: TCP}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}

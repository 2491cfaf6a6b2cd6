{{- if .Values.networkPolicy.enabled }}
{{- $cluster := include "runnel.cluster" . }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "runnel.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {runnel.dev/cluster: {{ quote $cluster }}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc, protocol: TCP}, {port: http, protocol: TCP}, {port: kafka, protocol: TCP}, {port: postgres, protocol: TCP}, {port: mqtt, protocol: TCP}]
      from:
        - podSelector: {}
        {{- with concat ((.Values.cluster).allowedNamespaces | default list) ((.Values.cluster).confinedNamespaces | default dict | keys | sortAlpha) }}
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
        {{- end }}
        {{- with .Values.networkPolicy.from }}{{ toYaml . | nindent 8 }}{{ end }}
    {{- if (.Values.cluster).external }}
    # Clients outside Kubernetes come from any address, or from that of a load balancer or a machine.
    - ports: [{port: grpc, protocol: TCP}, {port: http, protocol: TCP}, {port: kafka-external, protocol: TCP}, {port: postgres, protocol: TCP}, {port: mqtt, protocol: TCP}]
    {{- end }}
    # The peer port also requires a client certificate.
    - ports: [{port: peers, protocol: TCP}]
      from:
        - podSelector:
            matchLabels: {runnel.dev/cluster: {{ quote $cluster }}}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: runnel-operator}
{{- end }}

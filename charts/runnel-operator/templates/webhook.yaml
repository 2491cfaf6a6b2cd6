{{- if .Values.sidecar.enabled }}
{{- $name := include "runnel-operator.name" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "runnel-operator.labels" . | nindent 4 }}
webhooks:
  - name: inject.runnel.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # A pod that asks for a sidecar is useless without one. Other pods never reach the webhook, so cannot be blocked.
    failurePolicy: Fail
    objectSelector:
      matchExpressions:
        - {key: runnel.dev/inject, operator: Exists}
    {{- with .Values.watchNamespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    # The operator sets caBundle.
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}, path: /inject, port: 443}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-webhook
  labels: {{- include "runnel-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-webhook
  labels: {{- include "runnel-operator.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-webhook}
subjects: {{- include "runnel-operator.subjects" . | nindent 2 }}
{{- end }}

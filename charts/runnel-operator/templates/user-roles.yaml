{{- /* Whoever may view or edit a namespace may do the same with its Runnel resources. */}}
{{- if .Values.crds.install }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "runnel-operator.name" $ }}-{{ $role }}
  labels: {{- include "runnel-operator.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [runnel.dev]
    resources: [storageclusters, storageclusters/scale, sinks/scale, {{ include "runnel-operator.attachedResources" $ }}]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "runnel-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "runnel-operator.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "runnel-operator.name" . }}
  labels: {{- include "runnel-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [runnel.dev]
    resources: [storageclusters]
    verbs: [list, watch]
  # The patches are to finalizers. The operator never writes a spec.
  - apiGroups: [runnel.dev]
    resources: [streams, pipelines, topics, consumergroups, users]
    verbs: [get, list, watch, patch]
  - apiGroups: [runnel.dev]
    resources:
      [storageclusters/status, streams/status, pipelines/status, topics/status, consumergroups/status, users/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch]
  # To replace a pod that is down before a rolling update stops any other, and to have a changed Secret mounted at once.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete, patch]
  # It lists and watches metadata only, and gets those that a StorageCluster or a User has or names.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "runnel-operator.name" . }}
  labels: {{- include "runnel-operator.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "runnel-operator.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "runnel-operator.name" . }}
    namespace: {{ .Release.Namespace | quote }}

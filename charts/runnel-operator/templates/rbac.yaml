{{- $name := include "runnel-operator.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "runnel-operator.metadata" . | nindent 2 }}
{{- /* An empty name stands for all namespaces. */}}
{{- range .Values.watchNamespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "runnel-operator.labels" $ | nindent 4 }}
rules:
  - apiGroups: [runnel.dev]
    resources: [storageclusters]
    verbs: [get, list, watch]
  # The operator patches only finalizers, and never writes a spec.
  - apiGroups: [runnel.dev]
    resources: [{{ include "runnel-operator.attachedResources" $ }}]
    verbs: [get, list, watch, patch]
  - apiGroups: [runnel.dev]
    resources: [storageclusters/status, {{ include "runnel-operator.attachedStatuses" $ }}]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [statefulsets, deployments]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  # For backups and restores.
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [get, list, watch, create, patch, delete]
  # It deletes pods that an update must not replace in the usual order: one that is down, and all of them
  # in the upgrade from 0.1.0. It patches pods so that the kubelet mounts a changed Secret at once.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete, patch]
  # To grow the nodes' volumes.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, patch]
  # It lists and watches only metadata. It reads the data only of Secrets that one of Runnel's resources owns or names.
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
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "runnel-operator.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects: {{- include "runnel-operator.subjects" $ | nindent 2 }}
{{- end }}
{{- if .Values.watchNamespaces }}
---
# Deleting a namespace deletes its Role at once. Without this ClusterRole the operator could then not
# remove its finalizers, and the namespace would never finish terminating.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-finalizers
  labels: {{- include "runnel-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [runnel.dev]
    resources: [storageclusters]
    verbs: [list, watch]
  - apiGroups: [runnel.dev]
    resources: [{{ include "runnel-operator.attachedResources" $ }}]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-finalizers
  labels: {{- include "runnel-operator.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-finalizers}
subjects: {{- include "runnel-operator.subjects" . | nindent 2 }}
{{- end }}
---
# To read the zone of the machine that each storage node runs on.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-zones
  labels: {{- include "runnel-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-zones
  labels: {{- include "runnel-operator.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-zones}
subjects: {{- include "runnel-operator.subjects" . | nindent 2 }}
---
# What the operator needs in its own namespace. `create` has rules of its own, since RBAC cannot limit it to a name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-own
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "runnel-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
  {{- if .Values.sidecar.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-webhook]
    verbs: [get, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-own
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "runnel-operator.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-own}
subjects: {{- include "runnel-operator.subjects" . | nindent 2 }}

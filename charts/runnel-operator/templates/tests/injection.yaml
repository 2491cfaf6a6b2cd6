{{- /* It passes only if the API server trusts the webhook, and the sidecar that it adds starts and answers. */}}
{{- if .Values.sidecar.enabled }}
{{- $name := printf "%s-test" (include "runnel-operator.name" .) }}
{{- $namespace := first .Values.watchNamespaces | default .Release.Namespace }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
# The sidecar has nothing to forward, so it never uses these credentials.
stringData: {address: "http://127.0.0.1:1", username: nobody, password: unused}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    runnel.dev/inject: none
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    runnel.dev/credentials: {{ $name }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- with .Values.image.pullSecrets }}
  imagePullSecrets: {{- toYaml . | nindent 4 }}
  {{- end }}
  securityContext: {{- include "runnel-operator.podSecurity" . | nindent 4 }}
  containers:
    - name: test
      image: {{ include "runnel-operator.image" . | quote }}
      command: [runnel, buffer, status]
      securityContext: {{- include "runnel-operator.containerSecurity" . | nindent 8 }}
{{- end }}

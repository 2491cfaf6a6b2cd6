{{- /* It passes only if root can log in, and every region is in place with all its copies. */}}
{{- $cluster := include "runnel.cluster" . }}
{{- if not (contains "/" $cluster) }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-runnel-test
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  {{- if not .Values.test.image }}
    runnel.dev/credentials: {{ $cluster }}-root
  labels:
    runnel.dev/inject: {{ quote $cluster }}
  {{- end }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: test
      image: {{ .Values.test.image | default "runnel.invalid/sidecar" | quote }}
      command: [runnel, cluster, status, --output=table]
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
  {{- if .Values.test.image }}
      env: [{name: RUNNEL_CREDENTIALS, value: /etc/runnel}]
      volumeMounts: [{name: root, mountPath: /etc/runnel}]
  volumes: [{name: root, secret: {secretName: {{ $cluster }}-root}}]
  imagePullSecrets: {{ (.Values.cluster).imagePullSecrets | default list | toJson }}
  {{- end }}
{{- end }}

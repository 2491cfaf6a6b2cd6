apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "runnel-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "runnel-operator.labels" . | nindent 4 }}
spec:
  # The operator holds no lease, so only one may run at a time. Data keeps flowing between two.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "runnel-operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "runnel-operator.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "runnel-operator.name" . }}
      enableServiceLinks: false
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: {{ include "runnel-operator.image" . | quote }}
          command: [runnel-operator]
          args: [--node-image, {{ include "runnel-operator.image" . | quote }}]
          env:
            - name: RUST_LOG
              value: {{ .Values.logLevel | quote }}
          ports:
            - name: http
              containerPort: 8080
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]

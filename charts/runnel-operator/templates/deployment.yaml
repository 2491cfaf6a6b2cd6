apiVersion: apps/v1
kind: Deployment
metadata: {{- include "runnel-operator.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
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
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "runnel-operator.selector" . | nindent 14 }}
      securityContext: {{- include "runnel-operator.podSecurity" . | nindent 8 }}
      containers:
        - name: operator
          image: {{ include "runnel-operator.image" . | quote }}
          command: [runnel-operator]
          args:
            - {{ printf "--node-image=%s" (include "runnel-operator.image" .) | quote }}
            - --name={{ include "runnel-operator.name" . }}
            - --log-format={{ .Values.logFormat }}
            {{- with .Values.watchNamespaces }}
            - --namespaces={{ join "," . }}
            {{- end }}
            {{- if .Values.sidecar.enabled }}
            - --webhook-port=9443
            - {{ printf "--sidecar-resources=%s" (toJson (.Values.sidecar.resources | default dict)) | quote }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}
            - name: RUST_LOG
              value: {{ .Values.logLevel | quote }}
          ports:
            - name: http
              containerPort: 8080
            - name: webhook
              containerPort: 9443
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Gives the Service time to stop sending admission requests to this pod.
            preStop: {sleep: {seconds: 2}}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "runnel-operator.containerSecurity" . | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "runnel-operator.metadata" . | nindent 2 }}
spec:
  selector: {{- include "runnel-operator.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: webhook, port: 443, targetPort: webhook}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "runnel-operator.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "runnel-operator.selector" . | nindent 6 }}
{{- end }}

# One image holds the operator, the storage node and the sidecar. Build it from the repository's Dockerfile.
image:
  repository: runnel
  # If empty, the tag is the chart's appVersion.
  tag: ""
  # Pull secrets for the operator only. Nodes and sidecars use their StorageCluster's imagePullSecrets.
  pullSecrets: []

# One replica reconciles at a time. All replicas serve the webhook.
replicas: 2

# If empty, all namespaces are watched. With a list, the operator has no access to Secrets or workloads in other namespaces.
watchNamespaces: []

crds:
  # Turn this off for a second release, or if crds/runnel.dev.yaml is applied in another way.
  install: true

sidecar:
  # Whether to run the webhook that injects sidecars. It sees only pods that have the label runnel.dev/inject.
  enabled: true
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# The operator's log level, as a filter in the syntax of RUST_LOG.
logLevel: info
# text or json. Nodes and sidecars use the same format, so a change restarts the nodes, one at a time.
logFormat: text

resources:
  requests: {cpu: 20m, memory: 64Mi}

nodeSelector: {}
tolerations: []
priorityClassName: ""

# These need the Prometheus Operator.
monitoring:
  # The labels by which your Prometheus selects its monitors and rules.
  labels: {}
  serviceMonitor:
    enabled: false
    interval: 30s
  alerts:
    enabled: false

networkPolicy:
  # The policy leaves the webhook's port open to all, since the API server has no address that a policy could name.
  enabled: false
  # Who may read the metrics, as NetworkPolicy peers.
  from: []
